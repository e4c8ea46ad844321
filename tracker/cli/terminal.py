"""This module draws on a terminal with rich, which output for a file or a pipe does without."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.table import Table
from rich.text import Text

from tracker.cli.output import COLOURS, UNLIMITED_WIDTH, Line, Styled, one_line
from tracker.core.chunks import BATCH
from tracker.core.states import State
from tracker.system.spill import spilled


def console() -> Console:
    """Return a console for stdout. It cuts or wraps lines only if stdout is a terminal."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else UNLIMITED_WIDTH)


def as_text(line: Line) -> Text:
    return Text.assemble(*line)


def as_segments(line: Line) -> list[Segment]:
    return [Segment(text, Style.parse(style) if style else None) for text, style in line]


def print_lines(lines: Iterable[Line]) -> None:
    screen, remaining = console(), map(as_segments, lines)
    while batch := list(islice(remaining, BATCH)):
        with screen.capture() as captured:  # Rich would hide that the reader has gone.
            screen.print(SegmentLines(batch, new_lines=True), crop=False)
        print(captured.get(), end="")


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Sequence[str],
    flexible: Sequence[str] | None,
    header: bool,
) -> None:
    """Print a table as `output.print_table` describes, in the terminal's width and colours."""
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
    if isinstance(value, Styled):
        return Text(one_line(value), value.style)
    if isinstance(value, State):
        return Text(value, COLOURS[value])
    return Text(one_line(value))
