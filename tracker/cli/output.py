"""This module prints data as tables for people, and as JSON or CSV for programs."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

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
_UNLIMITED_WIDTH = 100_000


def console() -> Console:
    """Return a console for stdout. It cuts or wraps lines only if stdout is a terminal."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)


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
    screen = console()
    with spilled([*map(cell, row)] for row in rows) as cells:
        # A long table is printed in parts, to which the widest cells give the same layout.
        widths = _widest(screen, columns, cells) if cells.batch_count > 1 else None
        for number, part in enumerate(cells.batches() if cells.batch_count else [[]]):
            show_header = header and not number
            table = Table(box=None, pad_edge=False, show_header=show_header, header_style="bold")
            for name in columns:
                table.add_column(
                    cell(name),
                    justify="right" if name in right else "left",
                    no_wrap=flexible is not None and name not in flexible,
                    overflow="fold",
                )
            for row in part:
                table.add_row(*(map(_Widened, row, widths) if widths and row is part[0] else row))
            with screen.capture() as captured:
                screen.print(table)
            print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="")


@dataclass(frozen=True, slots=True)
class _Widened:
    """This cell asks for the width of its whole column."""

    text: Text
    width: Measurement

    def __rich_console__(self, screen: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text

    def __rich_measure__(self, screen: Console, options: ConsoleOptions) -> Measurement:
        return self.width


def _widest(
    screen: Console, columns: Sequence[str], rows: Iterable[Sequence[Text]]
) -> list[Measurement]:
    options = screen.options
    widths = [Measurement.get(screen, options, cell(name)) for name in columns]
    for row in rows:
        for index, text in enumerate(row):
            if text.cell_len > widths[index].minimum:
                own = Measurement.get(screen, options, text)
                widths[index] = Measurement(*map(max, own, widths[index]))
    return widths


def cell(value: object) -> Text:
    """Return a value as one line of table text, which rich never reads as markup."""
    if isinstance(value, Text):
        return value
    if isinstance(value, State):
        return Text(value, COLOURS[value])
    return Text(one_line(value))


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
