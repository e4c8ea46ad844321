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
    names: tuple[str, str]
    """The jobs' names are all between these two, in the database's order."""
    clusters: tuple[str, str]
    """So are the names of their clusters."""
    created_at: datetime


def stream(database: Database, wanted: JobFilter) -> Iterator[Job | SweepCounts]:
    """Yield each sweep that has matching jobs, oldest first. A job that is alone is yielded itself.

    The filter's limit counts sweeps. A transaction is open until the last one.
    """
    with database.read() as connection:
        conditions = list(filters.on(connection, StoredJob, wanted))
        latest = select(_SWEEP_ID).where(*conditions).distinct().order_by(_SWEEP_ID.desc())
        for ids in chunks(connection.scalars(latest.limit(wanted.limit)).all()[::-1]):
            sweeps = _count(connection, _SWEEP_ID.in_(ids), *conditions)
            alone = [sweep.first_id for sweep in sweeps if sweep.states.total() == 1]
            jobs = {job.id: job for job in queries.get(connection, alone)}
            yield from (jobs.get(sweep.first_id, sweep) for sweep in sweeps)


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
        names=(min(row.low_name for row in rows), max(row.high_name for row in rows)),
        clusters=(min(row.low_cluster for row in rows), max(row.high_cluster for row in rows)),
        created_at=min(row.created_at for row in rows),
    )
