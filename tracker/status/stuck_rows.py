"""This module lists what is stuck for the status page, with one row for a sweep's like jobs."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tracker.context import Context
from tracker.core.arrays import as_ranges
from tracker.status.findings import Stuck
from tracker.status.last_seen import LastSeen
from tracker.store import pages
from tracker.store.pages import JobName

_MAX_RANGES = 4


@dataclass(frozen=True, slots=True)
class StuckRow:
    """A row stands for a component, for a job, or for the jobs of a sweep that have one cause."""

    item: Stuck
    job: JobName | None = None
    """This is the first of its jobs."""
    count: int = 1

    @property
    def key(self) -> str:
        """Return a name by which the row is known from one refresh to the next."""
        subject = self.job.sweep_id if self.job else self.item.service or self.item.cluster
        return f"{subject}-{self.item.cause}".replace(" ", "-")


@dataclass(frozen=True, slots=True)
class StuckList:
    rows: Sequence[StuckRow]
    """The components come first, and then the jobs, oldest first."""
    by_job: Mapping[int, Sequence[Stuck]]
    by_sweep: Mapping[int, Sequence[StuckRow]]

    @classmethod
    def of(cls, context: Context, items: Sequence[Stuck]) -> Self:
        # A job that is past its limit on a cluster that nobody polls has most likely ended.
        unseen = LastSeen.read(context).by_cluster
        items = [it for it in items if not (it.cause == "over_limit" and it.cluster in unseen)]
        with context.database.read() as connection:
            names = pages.names(connection, [item.job_id for item in items if item.job_id])
        by_job, by_sweep = defaultdict(list), defaultdict(list)
        alike: dict[tuple[int, str], dict[int, Stuck]] = defaultdict(dict)
        for item in items:
            if job := names.get(item.job_id or 0):
                by_job[job.id].append(item)
                alike[job.sweep_id, item.cause].setdefault(job.id, item)
        rows = [StuckRow(item) for item in items if not item.job_id]
        for (sweep_id, _), by_id in alike.items():
            first = min(by_id)
            rows.append(StuckRow(_for_all(by_id[first], list(by_id)), names[first], len(by_id)))
            by_sweep[sweep_id].append(rows[-1])
        return cls(rows, dict(by_job), dict(by_sweep))


def _for_all(first: Stuck, ids: Sequence[int]) -> Stuck:
    """Make the commands of the next step name all these jobs, if that does not take too long."""
    ranges = as_ranges(ids).split(",")
    if ranges[_MAX_RANGES:]:
        return replace(first, next_step=f"for job {first.job_id}, {first.next_step}")
    step = re.sub(rf"(?<= ){first.job_id}(?=`)", " ".join(ranges), first.next_step)
    return replace(first, next_step=step)
