"""Queries about jobs that wait for their dependencies, or for a slot in their group."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from tracker.core.states import Action, Stage, State
from tracker.store import pauses
from tracker.store.live import IS_VISIBLE
from tracker.store.tables import (
    StoredDependency,
    StoredJob,
)

_Needed = aliased(StoredJob, name="other")
"""The job that another one depends on."""
_WITH_NEEDED = sa.join(StoredDependency, _Needed, col(_Needed.id) == StoredDependency.on_job_id)
_FAILED = col(StoredDependency.needs_success) & col(_Needed.state).in_(
    [State.FAILED, State.CANCELLED]
)
_UNMET = col(_Needed.ended_at).is_(None) | col(_Needed.stage).is_not(None) | _FAILED
_WAITING = (col(StoredJob.stage) == Stage.WAITING) & IS_VISIBLE
_HAS_A_SLOT = col(StoredJob.stage).in_(
    [Stage.PREPARING, Stage.UPLOADING, Stage.ACTIVE, Stage.CLEANING]
)


def failed_dependencies(connection: sa.Connection) -> dict[int, tuple[int, State]]:
    """Find the waiting jobs that needed a job to succeed, which then failed or was cancelled.

    The result maps each one's id to the id and the state of the first such dependency.
    """
    query = (
        select(StoredJob.id, _Needed.id, col(_Needed.state))
        .select_from(_WITH_NEEDED.join(StoredJob, col(StoredJob.id) == StoredDependency.job_id))
        .where(_WAITING, _FAILED)
        .order_by(col(_Needed.id).desc())
    )
    return {job: (needed, state) for job, needed, state in connection.execute(query)}


def needed_by(
    connection: sa.Connection, among: Collection[int] | None = None
) -> dict[int, list[int]]:
    """Map each job to the waiting jobs that need it to succeed, or to those `among` these."""
    query = select(StoredDependency.on_job_id, StoredDependency.job_id)
    query = query.join(StoredJob, col(StoredJob.id) == StoredDependency.job_id)
    is_meant = _WAITING if among is None else col(StoredJob.id).in_(among)
    found = defaultdict(list)
    for needed, job in connection.execute(query.where(is_meant, StoredDependency.needs_success)):
        found[needed].append(job)
    return found


def waiting_for_slot(
    connection: sa.Connection, clusters: Collection[str], now: datetime
) -> list[tuple[int, str | None]]:
    """Return the id and the group of each job that waits for nothing but a slot.

    Jobs that need the slot for a cleanup come first. After that, the oldest come first.
    """
    unmet = sa.select(1).select_from(_WITH_NEEDED)
    not_before = col(StoredJob.not_before)
    may_start = sa.and_(
        _WAITING,
        pauses.NOT_PAUSED,
        col(StoredJob.wish).is_distinct_from(Action.HOLD),
        not_before.is_(None) | (not_before <= now),
        ~unmet.where(col(StoredDependency.job_id) == StoredJob.id, _UNMET).exists(),
    )
    query = select(StoredJob.id, StoredJob.group_name).where(col(StoredJob.cluster).in_(clusters))
    return [
        (job, group)
        for condition in (col(StoredJob.stage) == Stage.DIRTY, may_start)
        for job, group in sorted(connection.execute(query.where(condition)))
    ]


def on_hold(connection: sa.Connection) -> Sequence[int]:
    """Return the ids of the jobs that are not admitted because a person holds them."""
    query = select(StoredJob.id).where(_WAITING, StoredJob.wish == Action.HOLD)
    return connection.scalars(query).all()


def slots_taken(connection: sa.Connection) -> dict[str | None, int]:
    """Count the jobs that have a slot, by group."""
    query = select(StoredJob.group_name, sa.func.count()).where(_HAS_A_SLOT)
    return dict(connection.execute(query.group_by(col(StoredJob.group_name))).all())


def next_retry(connection: sa.Connection, after: datetime) -> datetime | None:
    """Return the first time later than `after` at which a waiting job's back-off ends."""
    query = select(sa.func.min(StoredJob.not_before))
    return connection.scalar(query.where(_WAITING, col(StoredJob.not_before) > after))


def slot_holders(connection: sa.Connection, group: str, limit: int) -> Sequence[int]:
    query = select(StoredJob.id).where(_HAS_A_SLOT, StoredJob.group_name == group)
    return connection.scalars(query.order_by(col(StoredJob.id)).limit(limit)).all()


def awaited(connection: sa.Connection, job_id: int, limit: int) -> Sequence[int]:
    """Return the ids of up to `limit` dependencies of a job that have not ended as it needs."""
    query = select(_Needed.id).select_from(_WITH_NEEDED)
    query = query.where(StoredDependency.job_id == job_id, _UNMET)
    return connection.scalars(query.order_by(col(_Needed.id)).limit(limit)).all()
