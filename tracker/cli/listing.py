"""This module chooses the jobs and the columns of a list, and prints it."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from tracker.cli import job_selection, output, state_counts
from tracker.cli.columns import Columns
from tracker.cli.job_table import JobTable
from tracker.cli.output import Line, Styled
from tracker.cli.session import Session, say
from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.store import queries, sweep_counts
from tracker.store.sweep_counts import SweepCounts
from tracker.system.spill import spilled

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
                output.print_lines(self._lines(found))
                for summary in self.summaries() if sys.stdout.isatty() else ():
                    output.print_wrapped(summary)
        if found.is_empty:
            job_selection.report_no_match(self.session, self.criteria)
        elif found.has_more and self.is_limit_ours:
            say(f"These are the {self._which()} {self.limit}; --limit 0 lists all.")

    def latest(self, room: int) -> tuple[list[Line], str]:
        """Return the table with at most `room` entries, and words that say what it leaves out."""
        with replace(self, limit=min(self.limit or room, room))._find() as found:
            lines = [] if found.is_empty else list(self._lines(found))
        if found.has_more:
            return lines, f"These are the {self._which()} {len(lines) - 1}. "
        return lines, job_selection.no_match(self.criteria) + " " if found.is_empty else ""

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
            return self.session.jobs(self.references)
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

    def _lines(self, found: _Found) -> Iterator[Line]:
        # A program that reads the table expects the same columns whatever has been submitted.
        is_about_a_sweep = bool(self.references or {"sweep", "parameters"} & self.criteria.keys())
        with_parameters = not self.is_folded and (is_about_a_sweep or sys.stdout.isatty())
        columns = found.columns.named(self.columns) or found.columns.for_table(
            with_parameters=with_parameters
        )
        table = JobTable(columns, self.session.context.now(), keeps_all=bool(self.columns))
        return table.lines(found.entries)

    def summaries(self) -> list[Line]:
        """Return a line about the whole of each sweep that `--sweep` has unfolded."""
        if self.is_folded or "sweep" not in self.criteria:
            return []
        whole = JobFilter(sweep=self._filter(None).sweep, limit=_MAX_SWEEPS_SUMMED_UP)
        return [
            [Styled(f"Sweep {sweep.sweep_id}: "), *state_counts.with_bar(sweep.states)]
            for sweep in sweep_counts.stream(self.session.context.database, whole)
            if isinstance(sweep, SweepCounts)
        ]


def _jobs(entries: Iterable[Job | SweepCounts]) -> Iterator[Job]:
    return (entry for entry in entries if isinstance(entry, Job))
