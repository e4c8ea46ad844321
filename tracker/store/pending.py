"""The pending jobs that could be submitted next, and what stands in their way."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.states import Reason, Stage, State
from tracker.store import jobs
from tracker.store.job_rows import WITH_LATEST_ATTEMPT
from tracker.store.tables import ATTEMPTS, JOBS


class Ready(NamedTuple):
    id: int
    spec: str
    lane: str
    deferrals: int
    array_id: int | None
    array_limit: int | None


class ArrayLimit(NamedTuple):
    """An array with its limit; or, with neither, all the jobs that are in no array."""

    array_id: int | None
    limit: int | None


def ready(
    connection: sa.Connection,
    cluster: str,
    now: datetime,
    limit: int,
    skip_arrays: Collection[int] = (),
) -> list[Ready]:
    """The oldest that are through their gates, and are not waiting out a refusal or a failure."""
    query = _ready(cluster, now, *(JOBS.c[name] for name in Ready._fields))
    query = query.where(JOBS.c.array_id.is_(None) | JOBS.c.array_id.not_in(skip_arrays))
    return [Ready(*row) for row in connection.execute(query.limit(limit))]


def ready_like(
    connection: sa.Connection, cluster: str, now: datetime, task: Ready
) -> Sequence[int]:
    """The ready tasks that can be submitted together with this one, which is among them."""
    query = _ready(cluster, now, JOBS.c.id)
    same = (JOBS.c.array_id == task.array_id) & (JOBS.c.spec == task.spec)
    return connection.scalars(query.where(same)).all()


def active(connection: sa.Connection, cluster: str) -> Counter[ArrayLimit]:
    """How many of our user's jobs the scheduler has, or may have."""
    keys = (JOBS.c.array_id, JOBS.c.array_limit)
    count = _count_ours(cluster).group_by(*keys)
    in_flight = sa.select(ATTEMPTS.c.job_id).where(sa.text("in_flight")).correlate(None)
    counts: Counter[ArrayLimit] = Counter()
    for condition in (
        JOBS.c.state.in_([State.SUBMITTED, State.HELD, State.RUNNING]),
        JOBS.c.id.in_(in_flight),
    ):
        for array_id, limit, number in connection.execute(count.where(condition)):
            counts[ArrayLimit(array_id, limit)] += number
    return counts


def held_tasks(connection: sa.Connection, cluster: str) -> Counter[ArrayLimit]:
    """The active ones that cannot start, and so do not count against their array's limit."""
    keys = (JOBS.c.array_id, JOBS.c.array_limit)
    query = _count_ours(cluster).where(
        JOBS.c.state == State.HELD,
        JOBS.c.reason.in_([Reason.USER, Reason.SCHEDULER]),
        JOBS.c.wish.is_(None),
    )
    return Counter(
        {ArrayLimit(*key): number for *key, number in connection.execute(query.group_by(*keys))}
    )


def next_retry(connection: sa.Connection, cluster: str, after: datetime) -> datetime | None:
    deferred = (JOBS.c.cluster == cluster) & (JOBS.c.not_before > after)
    soonest: datetime | None = connection.scalar(
        sa.select(sa.func.min(JOBS.c.not_before)).where(deferred)
    )
    return soonest


def refusal_ahead(connection: sa.Connection, job_id: int) -> tuple[int, str] | None:
    """The job that this one waits behind, and what the scheduler said to it."""
    cluster, lane = connection.execute(
        sa.select(JOBS.c.cluster, JOBS.c.lane).filter_by(id=job_id)
    ).one()
    query = _refused(cluster, JOBS.c.id, JOBS.c.detail).where(
        JOBS.c.lane == lane, JOBS.c.id != job_id
    )
    row = connection.execute(query.order_by(JOBS.c.id).limit(1)).first()
    return (row.id, row.detail) if row else None


def _count_ours(cluster: str) -> sa.Select[*tuple[Any, ...]]:
    columns = (JOBS.c.array_id, JOBS.c.array_limit, sa.func.count())
    ours = jobs.live_on(cluster) & ATTEMPTS.c.uid.is_(None)
    return sa.select(*columns).select_from(WITH_LATEST_ATTEMPT).where(ours)


def _ready(cluster: str, now: datetime, *columns: sa.Column[Any]) -> sa.Select[*tuple[Any, ...]]:
    blocked = _refused(cluster, JOBS.c.lane).where(JOBS.c.not_before > now)
    return (
        sa.select(*columns)
        .select_from(WITH_LATEST_ATTEMPT)
        .where(
            jobs.live_on(cluster),
            JOBS.c.state == State.PENDING,
            JOBS.c.stage.is_(None) | (JOBS.c.stage == Stage.ACTIVE),
            JOBS.c.not_before.is_(None) | (JOBS.c.not_before <= now),
            ATTEMPTS.c.in_flight.is_not(True),
            JOBS.c.lane.not_in(blocked.correlate(None)),
        )
        .order_by(JOBS.c.id)
    )


def _refused(cluster: str, *columns: sa.Column[Any]) -> sa.Select[*tuple[Any, ...]]:
    """Their attempt is still open. A job that waits after a closed one blocks nobody else."""
    return (
        sa.select(*columns)
        .select_from(WITH_LATEST_ATTEMPT)
        .where(
            JOBS.c.cluster == cluster, JOBS.c.not_before.is_not(None), ATTEMPTS.c.outcome.is_(None)
        )
    )
