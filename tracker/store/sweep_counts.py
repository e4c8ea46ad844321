"""Counts the jobs of each sweep by state, so that a list need not read them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.core.states import State
from tracker.core.text import common_start
from tracker.store import filters, queries
from tracker.store.database import Database
from tracker.store.tables import JOBS, StoredJob

_SWEEP_ID = col(StoredJob.sweep_id)


@dataclass(frozen=True, slots=True, kw_only=True)
class SweepCounts:
    """These facts describe those jobs of one sweep that match a filter."""

    sweep_id: int
    first_id: int
    last_id: int
    states: Counter[State]
    name: str
    """This is the name that the jobs share, or else the start of their names and a `*`."""
    cluster: str
    """The names of their clusters are summed up likewise."""
    created_at: datetime

    @property
    def ids(self) -> str:
        """Return the range of the jobs' ids, or the first and a `+` if others lie between them."""
        has_gaps = self.last_id - self.first_id >= self.states.total()
        return f"{self.first_id}+" if has_gaps else f"{self.first_id}-{self.last_id}"


def stream(database: Database, wanted: JobFilter) -> Iterator[Job | SweepCounts]:
    """Yield each sweep that has matching jobs, oldest first. A job that is alone is yielded itself.

    The filter's limit counts sweeps. A transaction is open until the last one.
    """
    with database.read() as connection:
        conditions = list(filters.on(connection, StoredJob, wanted))
        latest = select(_SWEEP_ID).where(*conditions).distinct().order_by(_SWEEP_ID.desc())
        for ids in chunks(connection.scalars(latest.limit(wanted.limit)).all()[::-1]):
            yield from folded(connection, _SWEEP_ID.in_(ids), *conditions)


def folded(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> list[Job | SweepCounts]:
    """Count the matching jobs of each sweep, oldest first. A job that is alone is given itself."""
    sweeps = _count(connection, *conditions)
    alone = [sweep.first_id for sweep in sweeps if sweep.states.total() == 1]
    jobs = {job.id: job for job in queries.get(connection, alone)}
    return [jobs.get(sweep.first_id, sweep) for sweep in sweeps]


def has_others(connection: sa.Connection, job: Job) -> bool:
    """Return whether any other job was submitted together with this one."""
    others = sa.exists().where(col(StoredJob.sweep_id) == job.sweep_id, col(StoredJob.id) != job.id)
    return bool(connection.scalar(select(others)))


def _count(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[SweepCounts]:
    ranges = (
        extreme(JOBS.columns[name]).label(f"{label}_{name}")
        for name in ("id", "name", "cluster")
        for label, extreme in (("low", sa.func.min), ("high", sa.func.max))
    )
    query = sa.select(
        _SWEEP_ID,
        col(StoredJob.state),
        sa.func.count().label("jobs"),
        sa.func.min(StoredJob.created_at).label("created_at"),
        *ranges,
    )
    by_sweep = defaultdict(list)
    for row in connection.execute(query.where(*conditions).group_by(_SWEEP_ID, StoredJob.state)):
        by_sweep[row.sweep_id].append(row)
    return [_combine(by_sweep[sweep_id]) for sweep_id in sorted(by_sweep)]


def _combine(rows: Sequence[Any]) -> SweepCounts:
    """Combine the rows of one sweep, of which there is one for each state."""
    return SweepCounts(
        sweep_id=rows[0].sweep_id,
        first_id=min(row.low_id for row in rows),
        last_id=max(row.high_id for row in rows),
        states=Counter({row.state: row.jobs for row in rows}),
        name=common_start(min(r.low_name for r in rows), max(r.high_name for r in rows)),
        cluster=common_start(min(r.low_cluster for r in rows), max(r.high_cluster for r in rows)),
        created_at=min(row.created_at for row in rows),
    )
