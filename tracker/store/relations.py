"""Queries about the jobs that one job needs, is needed by, or has waited for."""

from datetime import datetime

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.public import Job
from tracker.core.states import END_STATES
from tracker.store import counts, sweep_counts
from tracker.store.sweep_counts import SweepCounts
from tracker.store.tables import StoredDependency, StoredHistoryEntry, StoredJob


def needed(connection: sa.Connection, job_id: int, limit: int) -> list[Job | SweepCounts]:
    """Return the jobs on which this one depends, with one entry for each of the first sweeps."""
    ids = select(StoredDependency.on_job_id).where(StoredDependency.job_id == job_id)
    return _first_sweeps(connection, ids, limit)


def dependents(connection: sa.Connection, job_id: int, limit: int) -> list[Job | SweepCounts]:
    """Return the jobs that depend on this one, with one entry for each of the first sweeps."""
    ids = select(StoredDependency.job_id).where(StoredDependency.on_job_id == job_id)
    return _first_sweeps(connection, ids, limit)


def last_needed_to_end(
    connection: sa.Connection, job_id: int, after: datetime, until: datetime
) -> int | None:
    """Return which of a job's dependencies was the last to end in a period, if any did."""
    recorded_at = col(StoredHistoryEntry.recorded_at)
    query = select(StoredHistoryEntry.job_id).where(
        StoredDependency.job_id == job_id,
        StoredDependency.on_job_id == StoredHistoryEntry.job_id,
        col(StoredHistoryEntry.to_state).in_(END_STATES),
        col(StoredHistoryEntry.from_state).not_in(END_STATES),
        recorded_at > after,
        recorded_at <= until,
    )
    return connection.scalar(query.order_by(col(StoredHistoryEntry.id).desc()).limit(1))


def last_in_group_to_end(
    connection: sa.Connection, job: Job, after: datetime, until: datetime
) -> int | None:
    """Return which other job of a group was the last to end an attempt in a period, if any did."""
    ended_at = col(StoredJob.ended_at)
    query = select(StoredJob.id).where(
        col(StoredJob.cluster).in_(list(counts.clusters(connection, ended=True))),
        col(StoredJob.state).in_(END_STATES),
        ended_at > after,
        ended_at <= until,
        StoredJob.group_name == job.group_name,
        StoredJob.id != job.id,
        StoredJob.attempt > 0,
    )
    return connection.scalar(query.order_by(ended_at.desc()).limit(1))


def _first_sweeps(
    connection: sa.Connection, ids: sa.Select[int], limit: int
) -> list[Job | SweepCounts]:
    is_related, sweep_id = col(StoredJob.id).in_(ids), col(StoredJob.sweep_id)
    first = select(sweep_id).where(is_related).distinct().order_by(sweep_id).limit(limit)
    sweeps = connection.scalars(first).all()
    return sweep_counts.folded(connection, is_related, sweep_id.in_(sweeps)) if sweeps else []
