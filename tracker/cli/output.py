"""This module prints data as tables for people, and as JSON or CSV for programs."""

import csv
import json
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from tracker.core.serialization import iso, plain
from tracker.core.states import State
from tracker.core.text import escape_controls, for_spreadsheet
from tracker.system.spill import spilled

COLOURS = {
    State.PENDING: "dim",
    State.SUBMITTED: "cyan",
    State.HELD: "yellow",
    State.RUNNING: "blue",
    State.FINISHED: "green",
    State.FAILED: "red",
    State.CANCELLED: "magenta",
}
GAP = "  "
UNLIMITED_WIDTH = 100_000
_ASKING_FOR_COLOUR = ("FORCE_COLOR", "TTY_COMPATIBLE")


class Styled(NamedTuple):
    """A piece of text with one of rich's styles, such as `bold`, which only a terminal shows."""

    text: str
    style: str = ""

    def __str__(self) -> str:
        return self.text


Line = Sequence[Styled]


def is_for_a_terminal() -> bool:
    """Return whether the output may need colours and wrapping, for which rich is imported."""
    return sys.stdout.isatty() or any(name in os.environ for name in _ASKING_FOR_COLOUR)


def screen_width() -> int:
    """Return how many cells a line may take. Only a terminal has a real limit."""
    if not sys.stdout.isatty():
        return UNLIMITED_WIDTH
    from tracker.cli import terminal

    return terminal.console().width


def print_json(value: Any) -> None:
    print(json.dumps(plain(value), indent=2))


def print_rows(form: str | None, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print the rows as JSON or CSV, or as a table if `form` is None."""
    if form == "json":
        _print_json_array(columns, rows)
    elif form == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow(map(_to_csv_cell, columns))
        writer.writerows(map(_to_csv_cell, row) for row in rows)
    else:
        print_table(columns, ([_to_text(value) for value in row] for row in rows))


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Sequence[str] = (),
    flexible: Sequence[str] | None = None,
    header: bool = True,
) -> None:
    """Print a table without borders.

    `right` names the columns to align right. `flexible` names the only columns that may wrap on a
    narrow terminal; by default, all may.
    """
    if is_for_a_terminal():
        from tracker.cli import terminal

        terminal.print_table(columns, rows, right=right, flexible=flexible, header=header)
        return
    widths = [0] * len(columns)

    def measured(row: Sequence[object]) -> list[str]:
        texts = list(map(one_line, row))
        widths[:] = map(max, widths, map(width_of, texts))
        return texts

    with spilled(map(measured, chain([columns] if header else [], rows))) as lines:
        for texts in lines:
            cells = (
                pad(text, width, to_the_right=name in right)
                for name, width, text in zip(columns, widths, texts, strict=True)
            )
            print(GAP.join(cells).rstrip(" "))


def print_lines(lines: Iterable[Line]) -> None:
    """Print lines that have been laid out already, and so must be neither cut nor wrapped."""
    if is_for_a_terminal():
        from tracker.cli import terminal

        terminal.print_lines(lines)
    else:
        sys.stdout.writelines(f"{''.join(map(str, line))}\n" for line in lines)


def print_wrapped(line: Line) -> None:
    """Print a line, which a terminal may wrap between its words."""
    if is_for_a_terminal():
        from tracker.cli import terminal

        terminal.console().print(terminal.as_text(line))
    else:
        print(*line, sep="")


def width_of(text: str) -> int:
    """Return how many cells of a terminal the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def pad(text: str, width: int, *, to_the_right: bool) -> str:
    padding = " " * (width - width_of(text))
    return padding + text if to_the_right else text + padding


def one_line(value: object) -> str:
    """Return a value as text for people, without any control character."""
    if isinstance(value, datetime):
        return iso(value.replace(microsecond=0))
    return "" if value is None else escape_controls(str(value)).replace("\n", "\\n")


def _print_json_array(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a JSON array with one object on each line, without holding all the rows in memory."""
    opening = "["
    for row in rows:
        print(opening, json.dumps(plain(dict(zip(columns, row, strict=True)))), sep="\n  ", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _to_text(value: Any) -> str:
    simple = plain(value)
    if isinstance(simple, dict | list):
        return json.dumps(simple, ensure_ascii=False)
    return "" if simple is None else str(simple)


def _to_csv_cell(value: Any) -> str:
    return for_spreadsheet(value) if isinstance(value, str) else _to_text(value)
