"""Reads the little that the page of a sweep needs of each of its jobs, which may be many."""

import json
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.states import State
from tracker.store.tables import StoredJob, StoredUsage

_WAITING = (State.PENDING, State.SUBMITTED)
_STARTS_IN_A_PACE = 200


class Task(NamedTuple):
    """One job of a sweep. Once it has ended, it also has the figures of its last run."""

    id: int
    array_index: int | None
    name: str
    state: str
    reason: str | None
    exit_code: int | None
    attempts: int
    run_seconds: float | None
    max_rss_bytes: int | None
    time_limit_seconds: int | None
    memory_bytes: int | None


def tasks(connection: sa.Connection, sweep_id: int) -> list[Task]:
    """Return the jobs of a sweep, in order of id."""
    job, run = StoredJob, StoredUsage
    is_its_run = sa.and_(
        col(run.job_id) == job.id, col(run.attempt) == job.attempt, col(job.ended_at).is_not(None)
    )
    columns: Sequence[Any] = (
        *(job.id, job.array_index, job.name, _as_text(job.state), _as_text(job.reason)),
        *(job.exit_code, job.attempt, run.run_seconds, run.max_rss_bytes, run.time_limit_seconds),
        sa.func.coalesce(run.requested_memory_bytes, run.memory_bytes),
    )
    query = sa.select(*columns).outerjoin_from(job, run, is_its_run)
    query = query.where(col(job.sweep_id) == sweep_id).order_by(col(job.id), col(run.run))
    last_runs = {row[0]: row for row in connection.execute(query).all()}
    return list(map(Task._make, last_runs.values()))


def parameters(connection: sa.Connection, sweep_id: int) -> dict[int, dict[str, str]]:
    """Return the parameters of each job of a sweep that has any, by the job's id."""
    query = select(StoredJob.id, sa.cast(StoredJob.parameters, sa.String()))
    query = query.where(StoredJob.sweep_id == sweep_id, col(StoredJob.parameters).is_not(None))
    texts = dict(connection.execute(query).all())
    # One document is parsed much faster than many, and its objects share their names.
    return dict(zip(texts, json.loads(f"[{','.join(texts.values())}]"), strict=True))


def live_states(
    connection: sa.Connection, sweep_ids: Sequence[int], clusters: Collection[str]
) -> list[tuple[int, str, State]]:
    """Return each sweep, cluster and state for which there is a live job on these clusters."""
    query = select(StoredJob.sweep_id, StoredJob.cluster, StoredJob.state).where(
        col(StoredJob.sweep_id).in_(sweep_ids),
        col(StoredJob.cluster).in_(list(clusters)),
        col(StoredJob.state).in_([state for state in State if not state.ended]),
    )
    rows = connection.execute(query.distinct()) if sweep_ids and clusters else ()
    return [(row.sweep_id, row.cluster, row.state) for row in rows]


def starts_of_the_running(connection: sa.Connection, sweep_id: int) -> list[datetime]:
    query = select(StoredJob.started_at).where(
        StoredJob.sweep_id == sweep_id, StoredJob.state == State.RUNNING
    )
    return list(filter(None, connection.scalars(query)))


def latest_starts(connection: sa.Connection, sweep_id: int) -> list[datetime]:
    """Return when the latest jobs started, of those that did so while the waiting ones waited."""
    in_sweep, started_at = col(StoredJob.sweep_id) == sweep_id, col(StoredJob.started_at)
    waiting_since = select(sa.func.min(StoredJob.changed_at)).where(
        in_sweep, col(StoredJob.state).in_(_WAITING)
    )
    query = select(started_at).where(
        in_sweep, started_at >= waiting_since.correlate(None).scalar_subquery()
    )
    found = connection.scalars(query.order_by(started_at.desc()).limit(_STARTS_IN_A_PACE))
    return list(filter(None, found))


def _as_text(column: Any) -> sa.ColumnElement[str]:
    """Read a state or a reason as it is stored, which saves converting each one."""
    return sa.type_coerce(column, sa.String())
