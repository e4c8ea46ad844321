"""This module chooses the jobs and the columns of a list, and prints it once or again and again."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, SegmentLines
from rich.text import Text

from tracker.cli import job_selection, output, state_counts
from tracker.cli.columns import Columns
from tracker.cli.job_table import JobTable, Line
from tracker.cli.session import Session, say
from tracker.core.chunks import BATCH
from tracker.core.errors import TrackerError
from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.status import explain
from tracker.store import queries, sweep_counts
from tracker.store.sweep_counts import SweepCounts
from tracker.system.spill import spilled

_WATCH_SECONDS = 1
_MAX_SWEEPS_SUMMED_UP = 3


class _Found(NamedTuple):
    entries: Iterable[Job | SweepCounts]
    columns: Columns
    is_empty: bool
    has_more: bool
    """True if the limit has left some out."""


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A listing holds all that the user has asked of `list`."""

    session: Session
    references: Sequence[str]
    criteria: Mapping[str, Any]
    limit: int | None
    is_limit_ours: bool
    """True if the user did not ask for the limit, and so must be told when it leaves jobs out."""
    is_folded: bool
    columns: Sequence[str]
    sort: Sequence[str]

    def print(self, form: str | None) -> None:
        """Print the list as CSV or JSON, or as a table if `form` is None."""
        with self._find() as found:
            if form:
                self._print_rows(form, found)
            elif not found.is_empty:
                screen = output.console()
                _print_lines(screen, self._lines(screen, found))
                for summary in self._summaries() if sys.stdout.isatty() else ():
                    screen.print(summary)
        if found.is_empty:
            job_selection.report_no_match(self.session, self.criteria)
        elif found.has_more and self.is_limit_ours:
            say(f"These are the {self._which()} {self.limit}; --limit 0 lists all.")

    def watch(self) -> None:
        """Draw the list again and again, until the user interrupts that."""
        screen = output.console()
        frame = self._frame(screen)  # A mistake in the options is reported before any drawing.
        with Live(frame, console=screen, auto_refresh=False, redirect_stdout=False) as live:
            took = 0.0
            while True:
                time.sleep(max(_WATCH_SECONDS, 3 * took))
                began = time.monotonic()
                try:
                    live.update(frame := self._frame(screen), refresh=True)
                except TrackerError as error:
                    warning = Text(f"This is out of date: {output.one_line(error)}", "red")
                    live.update(Group(warning, frame), refresh=True)
                took = time.monotonic() - began

    def _frame(self, screen: Console) -> RenderableType:
        """Return as much of the list as the screen has room for."""
        context, footer = self.session.context, self._summaries()
        with context.database.read() as connection:
            clusters = list(queries.live_counts(connection))
        if advice := explain.unattended(context, clusters):
            footer.append(Text(advice, "yellow"))
        taken = sum(len(text.wrap(screen, screen.width)) for text in footer) + 3
        room = max(screen.height - taken, 1)
        with replace(self, limit=min(self.limit or room, room))._find() as found:
            lines = [] if found.is_empty else list(self._lines(screen, found))
        status = job_selection.no_match(self.criteria) + " " if found.is_empty else ""
        if found.has_more:
            status = f"These are the {self._which()} {len(lines) - 1}. "
        cropped = [Segment.adjust_line_length(line, screen.width, pad=False) for line in lines]
        status += "Ctrl-C stops watching."
        return Group(SegmentLines(cropped, new_lines=True), *footer, Text(status, "dim"))

    def _which(self) -> str:
        return "first" if self.sort else "latest"

    @contextmanager
    def _find(self) -> Iterator[_Found]:
        """Read the entries. No transaction is open while the block runs."""
        last_with: dict[str, int] = {}
        total = 0

        def noted(entries: Iterable[Job | SweepCounts]) -> Iterator[Job | SweepCounts]:
            nonlocal total
            for entry in entries:
                total += 1
                if isinstance(entry, Job):
                    last_with.update(dict.fromkeys(entry.parameters, total))
                yield entry

        with spilled(noted(self._read())) as kept:
            extra = max(total - (self.limit or total), 0)
            parameters = (name for name, last in last_with.items() if self.sort or last > extra)
            columns = Columns(parameters, self.session.context.now())
            entries: Iterable[Job | SweepCounts] = islice(kept, extra, None)
            if self.sort and total:
                entries = columns.sort(_jobs(kept), self.sort, self.limit)
            yield _Found(entries, columns, is_empty=not total, has_more=extra > 0)

    def _read(self) -> Iterable[Job | SweepCounts]:
        """Return the entries, oldest first. One more than the limit shows that there are more."""
        if self.references:
            return dict.fromkeys(self.session.tracker.get(self.references))
        wanted = self._filter(None if self.sort else self.limit)
        wanted = wanted.model_copy(update={"limit": wanted.limit and wanted.limit + 1})
        stream = sweep_counts.stream if self.is_folded else queries.stream
        return stream(self.session.context.database, wanted)

    def _filter(self, limit: int | None) -> JobFilter:
        return JobFilter.parse({**self.criteria, "limit": limit}, self.session.context.now)

    def _print_rows(self, form: str, found: _Found) -> None:
        if self.columns and not found.is_empty:
            columns = found.columns.named(self.columns)
        else:
            columns = found.columns.for_csv() if form == "csv" else found.columns.for_json()
        names = self.columns if self.columns and found.is_empty else [c.name for c in columns]
        rows = ([column.value(job) for column in columns] for job in _jobs(found.entries))
        output.print_rows(form, names, rows)

    def _lines(self, screen: Console, found: _Found) -> Iterator[Line]:
        # A program that reads the table expects the same columns whatever has been submitted.
        is_about_a_sweep = bool(self.references or {"sweep", "parameters"} & self.criteria.keys())
        with_parameters = not self.is_folded and (is_about_a_sweep or sys.stdout.isatty())
        columns = found.columns.named(self.columns) or found.columns.for_table(
            with_parameters=with_parameters
        )
        table = JobTable(screen, columns, self.session.context.now(), keeps_all=bool(self.columns))
        return table.lines(found.entries)

    def _summaries(self) -> list[Text]:
        """Return a line about the whole of each sweep that `--sweep` has unfolded."""
        if self.is_folded or "sweep" not in self.criteria:
            return []
        whole = JobFilter(sweep=self._filter(None).sweep, limit=_MAX_SWEEPS_SUMMED_UP)
        return [
            Text.assemble(f"Sweep {sweep.sweep_id}: ", state_counts.with_bar(sweep.states))
            for sweep in sweep_counts.stream(self.session.context.database, whole)
            if isinstance(sweep, SweepCounts)
        ]


def _jobs(entries: Iterable[Job | SweepCounts]) -> Iterator[Job]:
    return (entry for entry in entries if isinstance(entry, Job))


def _print_lines(screen: Console, lines: Iterator[Line]) -> None:
    while batch := list(islice(lines, BATCH)):
        with screen.capture() as captured:  # Rich would hide that the reader has gone.
            screen.print(SegmentLines(batch, new_lines=True), crop=False)
        print(captured.get(), end="")
