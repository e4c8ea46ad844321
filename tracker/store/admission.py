"""Jobs that wait for other jobs: for those that they depend on, or for a slot in their group."""

from collections.abc import Collection, Sequence
from datetime import datetime

import sqlalchemy as sa

from tracker.core.states import Action, Stage, State
from tracker.store.tables import DEPENDENCIES, JOBS

_OTHER = JOBS.alias("other")
_WAITING = JOBS.c.stage == Stage.WAITING
_NEEDS = DEPENDENCIES.join(_OTHER, _OTHER.c.id == DEPENDENCIES.c.on_job_id)
_FELL_SHORT = DEPENDENCIES.c.needs_success & _OTHER.c.state.in_([State.FAILED, State.CANCELLED])
_UNMET = _OTHER.c.ended_at.is_(None) | _OTHER.c.stage.is_not(None) | _FELL_SHORT
_HAS_A_SLOT = JOBS.c.stage.in_([Stage.PREPARING, Stage.ACTIVE, Stage.CLEANING])


def failed_dependencies(connection: sa.Connection) -> dict[int, tuple[int, State]]:
    """The jobs that need a success which did not come, each with one such job and its end."""
    query = (
        sa.select(JOBS.c.id, _OTHER.c.id, _OTHER.c.state)
        .select_from(_NEEDS.join(JOBS, JOBS.c.id == DEPENDENCIES.c.job_id))
        .where(_WAITING, _FELL_SHORT)
        .order_by(_OTHER.c.id.desc())
    )
    return {job: (other, state) for job, other, state in connection.execute(query)}


def waiting_for_slot(
    connection: sa.Connection, clusters: Collection[str], now: datetime
) -> list[tuple[int, str | None]]:
    """The jobs that wait for nothing but a slot, with their groups: cleanups, then the oldest."""
    unmet = sa.select(1).select_from(_NEEDS).where(DEPENDENCIES.c.job_id == JOBS.c.id, _UNMET)
    free_to_go = sa.and_(
        _WAITING,
        JOBS.c.wish.is_distinct_from(Action.HOLD),
        JOBS.c.not_before.is_(None) | (JOBS.c.not_before <= now),
        ~unmet.exists(),
    )
    query = sa.select(JOBS.c.id, JOBS.c.group_name).where(JOBS.c.cluster.in_(clusters))
    return [
        (job, group)
        for condition in (JOBS.c.stage == Stage.DIRTY, free_to_go)
        for job, group in sorted(connection.execute(query.where(condition)))
    ]


def on_hold(connection: sa.Connection) -> Sequence[int]:
    query = sa.select(JOBS.c.id).where(_WAITING, JOBS.c.wish == Action.HOLD)
    return connection.scalars(query).all()


def slots_taken(connection: sa.Connection) -> dict[str, int]:
    query = sa.select(JOBS.c.group_name, sa.func.count()).where(_HAS_A_SLOT)
    return dict(connection.execute(query.group_by(JOBS.c.group_name)).all())


def next_retry(connection: sa.Connection, after: datetime) -> datetime | None:
    query = sa.select(sa.func.min(JOBS.c.not_before)).where(_WAITING, JOBS.c.not_before > after)
    soonest: datetime | None = connection.scalar(query)
    return soonest


def slot_holders(connection: sa.Connection, group: str, limit: int) -> Sequence[int]:
    query = sa.select(JOBS.c.id).where(_HAS_A_SLOT, JOBS.c.group_name == group)
    return connection.scalars(query.order_by(JOBS.c.id).limit(limit)).all()


def awaited(connection: sa.Connection, job_id: int, limit: int) -> Sequence[int]:
    """Some of the jobs that it depends on, and that have not ended as it needs."""
    query = (
        sa.select(_OTHER.c.id).select_from(_NEEDS).where(DEPENDENCIES.c.job_id == job_id, _UNMET)
    )
    return connection.scalars(query.order_by(_OTHER.c.id).limit(limit)).all()
