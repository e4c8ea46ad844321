"""This module reads CSV, as spreadsheets and people save it, into rows like those of JSON Lines."""

import csv
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tracker.core.errors import InputError
from tracker.core.request import Request, option_name
from tracker.core.units import refuse_thousands_point
from tracker.core.validation import suggest
from tracker.intake.lines import Lines

_DELIMITERS = (",", ";", "\t", "|")
_MAX_HEADER_LINE = 50
_ENTRY_COLUMN = re.compile(r"(env|labels?)\s*[.:]\s*(.+)", re.IGNORECASE)
"""This matches the heading of a column for one variable or label, such as `env.SEED`."""
_LISTS = ("args", "env", "labels", "scheduler_options")
_PATTERNS = ("require_line", "require_file", "upload", "download")
_AMOUNTS = ("memory", "time")
_LISTS_OF_NUMBERS = ("array", "after_ok", "after_any")
_GROUPED_DIGITS = re.compile(
    r"(?<![\d,])(?:[1-9]\d?[,\xa0\u202f]\d{3}|[1-9]\d\d[,\xa0\u202f]0\d\d)(?![\d,-])", re.ASCII
)
"""This matches what is more likely one number, such as `1,234`, than a list of two."""
NOT_A_JOB = re.compile(r"(?i)(?:grand |sub)?totals?:?|```")
"""This matches the label of a spreadsheet's row of sums, and the end of a block of Markdown."""

Column = tuple[str, str | None]
"""A column is an option's name, and the name of its variable or label if it holds only one."""


def read(content: bytes, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row with its place in the file, or raise `InputError` if the file is malformed.

    An empty cell is left out of its row, so that the option's default applies.
    """
    header_index, delimiter, header = _find_header(Lines(content, name), name)
    columns = _parse_header(header, f"{name}, line {header_index + 1}")
    for lines, cells in below_header(content, name, header_index, delimiter):
        if any(cells := strip_cells(cells)) and cells != header:  # Joined files repeat it.
            try:
                yield lines.where, _parse_row(columns, cells, delimiter)
            except ValueError as error:
                raise InputError(f"{lines.where}: {error}") from None


def below_header(
    content: bytes, name: str, header_index: int, delimiter: str
) -> Iterator[tuple[Lines, list[str]]]:
    """Yield the cells of each row, with the lines as they stand at its end."""
    lines = Lines(content, name)
    next(islice(lines.each_as_a_row(), header_index, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        while lines.start_row(delimiter):
            yield lines, next(reader)
    except csv.Error as error:
        problem = f"a quote is not closed, or something follows it in its cell ({error})"
        if "field limit" in str(error):
            limit = csv.field_size_limit()
            problem = f"a cell has more than {limit:,} characters, or its quote is not closed"
        raise InputError(f"{lines.where}: {problem}") from None


def possible_headers(lines: Lines) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the index of each of the first lines, with each delimiter and the cells it gives."""
    for index, line in enumerate(islice(lines.each_as_a_row(), _MAX_HEADER_LINE)):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                yield index, delimiter, strip_cells(cells)


def _find_header(lines: Lines, name: str) -> tuple[int, str, list[str]]:
    """Return the header's line index, its delimiter and its cells.

    The header must have a `script` or `command` column. If several lines do, the header is the one
    that names the most options. Raise `InputError` if no line does.
    """
    found = []
    for header_index, delimiter, cells in possible_headers(lines):
        names = set(map(option_name, cells)) & Request.model_fields.keys()
        if {"script", "command"} & names:
            found.append((len(names), (header_index, delimiter, cells)))
    if found:
        return max(found, key=lambda candidate: candidate[0])[1]
    raise InputError(
        f"{name} is neither JSON Lines, whose first line starts with {{, nor CSV with a `script` "
        "or `command` column in its header"
    )


def _parse_header(header: Sequence[str], where: str) -> list[Column | None]:
    """Return the column for each heading, or None where a heading is empty."""
    columns: list[Column | None] = []
    seen = set()
    for title in header:
        entry = _ENTRY_COLUMN.fullmatch(title)
        column = (option_name(entry[1]), entry[2]) if entry else (option_name(title), None)
        if title and column[0] not in Request.model_fields:
            hint = suggest(column[0], Request.model_fields)
            advice = f"For a column of your own, write label.{column[0]} or env.{column[0].upper()}"
            raise InputError(f"{where}: unknown column {title!r}; {hint.rstrip('?')}. {advice}")
        if title and column in seen:
            raise InputError(f"{where}: the column {title!r} is there twice")
        seen.add(column)
        columns.append(column if title else None)
    return columns


def _parse_row(
    columns: Sequence[Column | None], cells: Sequence[str], delimiter: str
) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for position, cell in enumerate(cells):
        column = columns[position] if position < len(columns) else None
        if not cell:
            continue
        if column is None:
            raise ValueError(
                f"cell {position + 1} has no heading; quote any cell that holds {delimiter!r}"
            )
        option, entry = column
        if option in ("command", "script") and NOT_A_JOB.fullmatch(cell):
            raise ValueError(f"{cell!r} looks like the end of the table, not a job; delete the row")
        _check_numbers(option, cell, delimiter)
        if option in _LISTS:
            row.setdefault(option, []).extend(
                [f"{entry}={cell}"] if entry else _split_words(option, cell)
            )
        elif option in _PATTERNS:  # A pattern such as `[123]` is not meant as a JSON list.
            row[option] = (cell.startswith('["') and _parse_json_list(cell)) or [cell]
        else:
            row[option] = _parse_json_list(cell) or cell if option == "command" else cell
    return row


def _check_numbers(option: str, cell: str, delimiter: str) -> None:
    """Raise `ValueError` for a number whose digits a spreadsheet may have grouped in thousands.

    Where commas separate the cells, a point is a decimal point, as in `1.125G`. Megabytes and
    minutes are the exceptions, because nobody asks for thousandths of one.
    """
    try:
        if option in _AMOUNTS and (delimiter != "," or re.search(r"[km]i?b?$", cell, re.I)):
            refuse_thousands_point(cell)
        if option in _LISTS_OF_NUMBERS and (match := _GROUPED_DIGITS.search(cell)):
            first, second = match[0][:-4], match[0][-3:]
            raise ValueError(
                f"{match[0]!r} may be one number or two; write either {first}{second} or "
                f"{first}, {second}"
            )
    except ValueError as error:
        raise ValueError(f"{option}: {error}") from None


def _split_words(option: str, cell: str) -> list[Any]:
    try:
        return _parse_json_list(cell) or shlex.split(cell)
    except ValueError as error:
        raise ValueError(f"{option}: {str(error).lower()}") from None


def _parse_json_list(cell: str) -> list[Any] | None:
    """Return the JSON list in a cell, or None if the cell holds anything else."""
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):  # The cell may be a shell's `[ -e file ]`.
            return list(json.loads(cell, parse_float=str))
    return None


def strip_cells(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip("\N{ZERO WIDTH NO-BREAK SPACE}").strip() for cell in cells]
