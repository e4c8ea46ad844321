"""This module lays out the table that `list` prints, with a line for each job or folded sweep.

It pads the cells itself. A table of rich's would take minutes for a large sweep, and cannot give
one cell the room of several columns.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tracker.cli import output, state_counts
from tracker.cli.columns import Column
from tracker.cli.output import COLOURS, GAP, Line, Styled, pad, width_of
from tracker.core.public import Job
from tracker.core.states import State
from tracker.core.units import format_duration
from tracker.store.sweep_counts import SweepCounts
from tracker.system.spill import spilled

_MIN_TEXT_WIDTH = 10
_UNDER_THE_COUNTS = ("native", "state", "reason", "exit", "ran")
"""The line of a folded sweep has its bar and its counts in place of these columns."""
_FIRST_TO_GO = ("cluster", "native", "age")
"""These columns make room for parameters on a narrow terminal."""


class _Row(NamedTuple):
    cells: list[str]
    state: State | None = None
    task: str = ""
    """This is the end of a task's name, such as `[7]`, which is never cut off."""
    counts: Line = ()


class JobTable:
    """A job table fits the terminal if it can. With `keeps_all`, it leaves no column out to fit."""

    def __init__(self, columns: Sequence[Column], now: datetime, *, keeps_all: bool) -> None:
        self._screen_width, self._columns, self._now = output.screen_width(), columns, now
        self._keeps_all = keeps_all or not any(column.is_parameter for column in columns)
        self._widths = {place: width_of(column.heading) for place, column in enumerate(columns)}
        """This has the width of each column that is shown, by its place in `columns`."""
        self._counted = [p for p, column in enumerate(columns) if column.name in _UNDER_THE_COUNTS]
        self._counts_width = 0

    def lines(self, entries: Iterable[Job | SweepCounts]) -> Iterator[Line]:
        """Yield the line of headings, and then a line for each entry."""
        with spilled(self._measure(self._row(entry)) for entry in entries) as rows:
            self._fit()
            headings = self._line(_Row([column.heading for column in self._columns]))
            yield [Styled(part.text, "bold") for part in headings]
            yield from map(self._line, rows)

    def _row(self, entry: Job | SweepCounts) -> _Row:
        if isinstance(entry, Job):
            task = "" if entry.array_index is None else f"[{entry.array_index}]"
            cells = [c.text(entry) + (task if c.name == "name" else "") for c in self._columns]
            return _Row(cells, entry.state, task)
        facts = {
            "id": entry.ids,
            "name": entry.name,
            "cluster": entry.cluster,
            "age": format_duration(self._now - entry.created_at),
        }
        counts = state_counts.with_bar(entry.states)
        return _Row([output.one_line(facts.get(c.name)) for c in self._columns], counts=counts)

    def _measure(self, row: _Row) -> _Row:
        for place, text in enumerate(row.cells):
            self._widths[place] = max(self._widths[place], width_of(text))
        if row.counts:
            self._counts_width = max(self._counts_width, _length(row.counts))
        return row

    def _fit(self) -> None:
        """Make room for the counts. Then leave out columns and shorten texts, until a line fits."""
        widths, columns = self._widths, self._columns
        if self._counts_width:
            widths[self._counted[-1]] += max(self._counts_width - self._room(self._counted), 0)
        if not sys.stdout.isatty():
            return
        for place, column in enumerate(columns):
            if column.name in _FIRST_TO_GO and not self._keeps_all and self._excess() > 0:
                del widths[place]
        texts = [p for p in widths if columns[p].is_parameter or columns[p].name == "name"]
        while texts and self._excess() > 0:
            widest = max(texts, key=widths.__getitem__)
            if widths[widest] <= _MIN_TEXT_WIDTH:
                break
            widths[widest] = min(widths[widest] - 1, self._screen_width)

    def _room(self, places: Iterable[int]) -> int:
        return sum(self._widths[place] + len(GAP) for place in places) - len(GAP)

    def _excess(self) -> int:
        return self._room(self._widths) - self._screen_width

    def _line(self, row: _Row) -> Line:
        line, text = [], ""
        for place, width in self._widths.items():
            column = self._columns[place]
            if row.counts and place in self._counted:
                if place == self._counted[0]:
                    line += [Styled(text), *row.counts]
                    rest = self._room(self._counted) - _length(row.counts)
                    text = " " * rest + GAP
                continue
            cell = _shorten(row.cells[place], width, row.task if column.name == "name" else "")
            if column.name == "state" and row.state:
                line += [Styled(text), Styled(cell, COLOURS[row.state])]
                text = " " * (width - width_of(cell)) + GAP
            else:
                text += pad(cell, width, to_the_right=column.is_number) + GAP
        return [*line, Styled(text.rstrip(" "))]


def _length(line: Line) -> int:
    return sum(width_of(part.text) for part in line)


def _shorten(text: str, width: int, kept_end: str) -> str:
    if width_of(text) <= width:
        return text
    from rich.cells import set_cell_size

    return f"{set_cell_size(text, max(width - len(kept_end) - 1, 0))}…{kept_end}"
