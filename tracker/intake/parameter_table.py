"""This module makes the table of a sweep's values, from an `--each` file and `--param` lists."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product

from tracker.core.arrays import MAX_JOBS
from tracker.core.errors import InputError
from tracker.core.parameters import variable_of
from tracker.intake import csv_rows, job_list
from tracker.intake.lines import Lines

MAX_PARAMETERS = 1000
_LONGEST_NAME = 100
_LONGEST_VALUE = 100_000
"""Linux takes no argument or variable of more than 128 KB."""
_HINT = 'each line should be one JSON object, such as {"lr": 0.1, "seed": 1}'
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ITEM = re.compile(r'\s*(?:"((?:[^"]|"")*)"\s*|([^,]*))(,|\Z)')
"""This matches one value of a list, which is in quotes if it holds a comma."""
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.([1-9]\d{0,17}))?", re.ASCII)
_LIKE_A_RANGE = re.compile(rf"\{{?{_NUMBER} *\.{{2,}} *{_NUMBER}(?:(?:\.\.|:){_NUMBER})?\}}?")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_MARKDOWN = re.compile(r"```\s*|(?=.*\|)[\s|:-]*---[\s|:-]*")
"""This matches the end of a block of Markdown, and the line below the header of its table."""
_UNIT = re.compile(r"|-|[(\[][^\d()\[\]]+[)\]]")

Values = tuple[str, ...]
PlacedRows = Iterator[tuple[str, Values]]


@dataclass(frozen=True, slots=True)
class Table:
    """A table has a row of values for each job, and the place of each row for messages."""

    names: tuple[str, ...]
    rows: Sequence[Values]
    places: Sequence[str]


ONE_EMPTY_ROW = Table((), [()], [""])


def read(content: bytes, name: str, wanted: Collection[str]) -> Table:
    """Read CSV or JSON Lines, or raise `InputError`.

    `wanted` has the placeholders in use, by which the header is found below any title.
    """
    content, is_json = job_list.as_text(content, name)
    names, found = _read_json(content, name) if is_json else _read_csv(content, name, wanted)
    table = of_rows(names, found, name)
    if not table.rows:
        raise InputError(f"{name} has a header, and no rows; its first line must name the columns")
    return table


def of_rows(names: Values, found: PlacedRows, name: str) -> Table:
    """Check the names and the rows, and return them as a table. Messages call it `name`."""
    _check_names(names, name)
    rows, places = list[Values](), list[str]()
    for where, row in found:
        if len(rows) == MAX_JOBS:
            raise InputError(f"{name} has more than {MAX_JOBS:,} rows; split it")
        _check_values(row, where)
        rows.append(row)
        places.append(where)
    return Table(names, rows, places)


def with_grid(table: Table, lists: Sequence[str]) -> Table:
    """Combine each row with every choice from lists such as `seed=1..5`. The last varies most."""
    return with_choices(table, list(map(_parse_list, lists)), "--param")


def with_choices(table: Table, lists: Sequence[tuple[str, Sequence[str]]], where: str) -> Table:
    """Combine each row with every choice from these named lists. Messages call them `where`."""
    if not lists:
        return table
    names, choices = zip(*lists, strict=True)
    _check_names(table.names + names, where)
    for name, values in lists:
        if len(values) > MAX_JOBS:
            raise InputError(f"{where} {name} has more than {MAX_JOBS:,} values")
        for value in values:
            _check_values((value,), f"{where} {name}")
    each = math.prod(map(len, choices))
    if (count := len(table.rows) * each) > MAX_JOBS:
        raise InputError(f"the grid has {count:,} jobs, and one submission may have {MAX_JOBS:,}")
    grid = list(product(*choices))
    rows = [row + more for row in table.rows for more in grid]
    return Table(table.names + names, rows, [place for place in table.places for _ in grid])


def _parse_list(option: str) -> tuple[str, list[str]]:
    name, equals, text = option.partition("=")
    if not (equals and name.strip() and text):
        raise InputError(f"--param {option!r}: write it like lr=0.1,0.01 or seed=1..5")
    values: list[str] = []
    for item in _ITEM.finditer(text):
        quoted, plain, comma = item.groups()
        try:
            values += _expand(plain.strip()) if quoted is None else [quoted.replace('""', '"')]
        except ValueError as error:
            raise InputError(f"--param {name}: {error}") from None
        if len(values) > MAX_JOBS:
            raise InputError(f"--param {name} has more than {MAX_JOBS:,} values")
        if not comma:
            break
    return name.strip(), values


def _expand(item: str) -> Iterable[str]:
    """Return an item's values, which are those of bash for `1..5`, `08..10` or `0..9..3`."""
    if not item:
        raise ValueError('a value is missing beside a comma; write an empty one as ""')
    if (match := _RANGE.fullmatch(item)) is None:
        if _LIKE_A_RANGE.fullmatch(item):
            raise ValueError(
                f"{item!r} is not a range of whole numbers, such as 1..5 or 0..100..10; list the "
                "values with commas"
            )
        return [item]
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    if len(numbers) > MAX_JOBS:
        raise ValueError(f"{item} has more than {MAX_JOBS:,} values")
    is_padded = any(re.match(r"-?0\d", end) for end in match.group(1, 2))
    width = max(map(len, match.group(1, 2))) if is_padded else 0
    return (str(number).zfill(width) for number in numbers)


def _check_names(names: Sequence[str], where: str) -> None:
    if not 0 < len(names) <= MAX_PARAMETERS:
        raise InputError(f"{where}: a sweep needs from 1 to {MAX_PARAMETERS:,} parameters")
    owners: dict[str, str] = {}
    for name in names:
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()) or set(name) & set("{}="):
            raise InputError(
                f"{where}: {name[:_LONGEST_NAME]!r} cannot name a parameter; use up to "
                f"{_LONGEST_NAME} characters on one line, without braces or `=`"
            )
        variable = variable_of(name)
        if owners.get(variable) == name:
            raise InputError(f"{where}: the parameter {name!r} is there twice")
        if (other := owners.setdefault(variable, name)) != name:
            raise InputError(f"{where}: {other!r} and {name!r} would both be ${variable}")


def _check_values(row: Values, where: str) -> None:
    joined = "".join(row)
    if _NOT_TEXT.search(joined):
        raise InputError(f"{where}: a value has a NUL character, or is not valid UTF-8")
    if len(joined.encode()) > _LONGEST_VALUE:
        raise InputError(f"{where}: the values are longer than {_LONGEST_VALUE:,} bytes")


class _Number(str):
    """This is a number in JSON, as it was written."""

    __slots__ = ()


def _read_json(content: bytes, name: str) -> tuple[Values, PlacedRows]:
    objects = job_list.read_json_lines(content, name, _Number, _HINT)
    first = next(objects)
    keys = first[1].keys()

    def rows() -> PlacedRows:
        for where, row in chain([first], objects):
            if row.keys() != keys:
                odd = min(row.keys() ^ keys)
                raise InputError(
                    f"{where}: {odd!r} is {'not in the first line' if odd in row else 'missing'}; "
                    "give each line the same names, with null for an empty value"
                )
            try:
                yield where, tuple(_as_value(row[key]) for key in keys)
            except RecursionError:
                raise InputError(f"{where}: nested too deeply") from None

    return tuple(keys), rows()


def _as_value(value: object) -> str:
    if isinstance(value, str):
        return str(value)
    return "" if value is None else _as_json(value)


def _as_json(value: object) -> str:
    """Write a value as JSON again, with its numbers as they were typed."""
    match value:
        case _Number():
            return str(value)
        case list():
            return f"[{', '.join(map(_as_json, value))}]"
        case dict():
            pairs = (f"{_as_json(key)}: {_as_json(inner)}" for key, inner in value.items())
            return f"{{{', '.join(pairs)}}}"
        case _:
            return json.dumps(value, ensure_ascii=False)


def _read_csv(content: bytes, name: str, wanted: Collection[str]) -> tuple[Values, PlacedRows]:
    index, delimiter, header = _find_header(Lines(content, name), name, wanted)
    # pandas and R number the rows in a first column that has no heading.
    start = 0 if header[0] else 1
    end = max(position for position, title in enumerate(header, start=1) if title)
    named = [position for position in range(start, end) if header[position]]
    if all(re.fullmatch(_NUMBER, header[position]) for position in named):
        raise InputError(f"{name}, line {index + 1}: the first line must name the columns")

    def rows() -> PlacedRows:
        last = None
        for lines, raw in csv_rows.below_header(content, name, index, delimiter):
            cells = _without_padding(raw, lines)
            is_markdown = _MARKDOWN.fullmatch(delimiter.join(cells))
            # Files that were joined repeat their header.
            if is_markdown or not any(cells) or (cells == header and len(named) > 1):
                continue
            if len(cells) < end:
                raise InputError(
                    f"{lines.where}: the row has {len(cells)} of {end} cells; add a {delimiter!r} "
                    "for each empty one, or delete the line"
                )
            row = tuple(cells[position] for position in named)
            if sum(map(bool, cells[start:])) > sum(map(bool, row)):
                raise InputError(
                    f"{lines.where}: a cell has no heading; quote any cell that holds "
                    f"{delimiter!r}, and delete any title above the header"
                )
            if last is None and len(row) > 1 and all(map(_UNIT.fullmatch, row)):
                raise InputError(
                    f"{lines.where}: this looks like a row of units, not a job; delete it, or "
                    "move it down"
                )
            yield (last := (lines.where, row))
        if last and not last[1][0].islower() and csv_rows.NOT_A_JOB.fullmatch(last[1][0]):
            raise InputError(
                f"{last[0]}: {last[1][0]!r} looks like the end of the table, not a job; delete "
                "the row, or move it up"
            )

    return tuple(header[position] for position in named), rows()


def _find_header(lines: Lines, name: str, wanted: Collection[str]) -> tuple[int, str, list[str]]:
    """Return the header's line index, its delimiter and its cells.

    The header is the first line that names the most placeholders. If none names any, it is the
    first line that is not blank, a comment or Excel's `sep=`.
    """
    candidates = [found for found in csv_rows.possible_headers(lines) if any(found[2])]
    not_headers = {
        index for index, _, cells in candidates if re.match(r"#|sep=|```|[,;|]+$", cells[0])
    }

    def rank(candidate: tuple[int, str, list[str]]) -> tuple[int, ...]:
        index, _, cells = candidate
        return len(set(cells) & set(wanted)), index not in not_headers, -index, len(cells)

    if not candidates:
        raise InputError(f"{name} has no header; its first line must name the columns")
    header = index, _, cells = max(candidates, key=rank)
    if cells[0].startswith("{"):
        raise InputError(f"{name}: delete the lines above line {index + 1}; {_HINT}")
    if len(cells) > 1 or cells[0] in wanted:
        return header
    # This may be a title, and not the name of the only column. The next line's cells will show it.
    following = [found for found in candidates if found[0] > index]
    widest = max(following, key=lambda found: (-found[0], len(found[2])), default=header)
    return index, widest[1], cells


def _without_padding(raw: list[str], lines: Lines) -> list[str]:
    """Strip the spaces around each cell, unless they are inside its quotes."""
    cells = csv_rows.strip_cells(raw)
    if cells == raw:
        return cells
    text = lines.row_text
    quoted = ('"{}"'.format(cell.replace('"', '""')) in text for cell in raw)
    return [kept if keep else cell for cell, kept, keep in zip(cells, raw, quoted, strict=True)]
