"""Queries about the pending jobs that could be submitted next, and about what delays them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import BATCH, chunks
from tracker.core.states import WITH_SCHEDULER, Reason, Stage, State, Step
from tracker.store import pauses
from tracker.store.live import IDS_IN_FLIGHT, IN_FLIGHT, IS_VISIBLE, WITH_LATEST_ATTEMPT, live_on
from tracker.store.tables import (
    StoredAttempt,
    StoredFault,
    StoredJob,
)


class Ready(NamedTuple):
    """A pending job that may be submitted now."""

    id: int
    spec: str
    lane: str
    deferrals: int
    array_id: int | None
    array_limit: int | None
    array_index: int | None


class ArrayLimit(NamedTuple):
    """An array and how many of its tasks may run at once. Both are None for jobs in no array."""

    array_id: int | None
    limit: int | None


def ready(
    connection: sa.Connection,
    cluster: str,
    now: datetime,
    limit: int,
    skip_arrays: Collection[int] = (),
) -> list[Ready]:
    """Return the oldest pending jobs that are admitted and are not waiting out a back-off.

    A job also waits while another in its lane is unconfirmed, since that may have to be
    submitted again, and must keep its place. One that seems to have been refused is not waited for.
    """
    array_id = col(StoredJob.array_id)
    query = _ready_jobs(cluster, now).where(array_id.is_(None) | array_id.not_in(skip_arrays))
    return [Ready(*row) for row in connection.execute(query.limit(limit))]


def ready_like(
    connection: sa.Connection, cluster: str, now: datetime, task: Ready
) -> dict[int, int]:
    """Return by id the index of this task, and of each ready task that can go with it."""
    query = _ready_jobs(cluster, now).where(
        col(StoredJob.array_id) == task.array_id, col(StoredJob.spec) == task.spec
    )
    query = query.with_only_columns(col(StoredJob.id), col(StoredJob.array_index))
    return {id_: index or 0 for id_, index in connection.execute(query)}


def ready_in_array(
    connection: sa.Connection, cluster: str, now: datetime, array_id: int
) -> Iterator[Ready]:
    """Yield the ready tasks of an array, oldest first. They are read only as they are needed."""
    query, last = _ready_jobs(cluster, now).where(col(StoredJob.array_id) == array_id), 0
    while rows := connection.execute(query.where(col(StoredJob.id) > last).limit(4 * BATCH)).all():
        yield from map(Ready._make, rows)
        last = rows[-1].id


def active(connection: sa.Connection, cluster: str) -> Counter[ArrayLimit]:
    """Count, by array, our own user's jobs that the scheduler has or may have."""
    queued_or_running = col(StoredJob.state).in_(WITH_SCHEDULER)
    submitted = _count_by_array(connection, cluster, queued_or_running)
    return submitted + _count_by_array(connection, cluster, IN_FLIGHT)


def any_in_flight(connection: sa.Connection, cluster: str) -> bool:
    query = select(StoredJob.cluster).where(IN_FLIGHT).distinct()
    return cluster in connection.scalars(query).all()


def with_no_turn(connection: sa.Connection, cluster: str, job_ids: Sequence[int]) -> set[int]:
    """Return those of these jobs whose quotas none of the jobs in the scheduler counts against.

    The part of a lane before its slash stands for the quotas.
    """
    active_lanes = select(StoredJob.lane).distinct()
    active_lanes = active_lanes.where(live_on(cluster), StoredJob.state != State.PENDING)
    in_use = {lane.partition("/")[0] for lane in connection.scalars(active_lanes)}
    lanes = select(StoredJob.id, StoredJob.lane)
    return {
        job_id
        for ids in chunks(job_ids)
        for job_id, lane in connection.execute(lanes.where(col(StoredJob.id).in_(ids)))
        if lane.partition("/")[0] not in in_use
    }


def in_handshake(connection: sa.Connection, array_ids: Collection[int]) -> list[int]:
    """Return the tasks of these arrays that still wait for the release of the handshake's hold."""
    query = select(StoredJob.id).where(
        StoredJob.state == State.HELD, StoredJob.reason == Reason.HANDSHAKE
    )
    return [
        job_id
        for ids in chunks(list(array_ids))
        for job_id in connection.scalars(query.where(col(StoredJob.array_id).in_(ids)))
    ]


def held_tasks(connection: sa.Connection, cluster: str) -> Counter[ArrayLimit]:
    """Count, by array, the active jobs that are held, and so do not count against its limit."""
    return _count_by_array(
        connection,
        cluster,
        col(StoredJob.state) == State.HELD,
        col(StoredJob.reason).in_([Reason.USER, Reason.SCHEDULER]),
        col(StoredJob.wish).is_(None),
    )


def being_released(connection: sa.Connection, ids: Sequence[int]) -> dict[ArrayLimit, list[int]]:
    """Group by array those of these jobs that a user has held, and that are under a limit."""
    query = select(StoredJob.id, StoredJob.array_id, StoredJob.array_limit).where(
        col(StoredJob.array_limit).is_not(None), StoredJob.reason == Reason.USER
    )
    found = defaultdict(list)
    for chunk in chunks(ids):
        rows = connection.execute(query.where(col(StoredJob.id).in_(chunk)))
        for job_id, array_id, limit in sorted(rows):
            found[ArrayLimit(array_id, limit)].append(job_id)
    return found


def going_in_array(connection: sa.Connection, array_id: int) -> tuple[int | None, list[str]]:
    """Return an array's limit, and the native ids of its tasks that are queued or running."""
    query = select(StoredJob.array_limit, StoredAttempt.native_id).select_from(WITH_LATEST_ATTEMPT)
    is_going = col(StoredJob.state).in_([State.SUBMITTED, State.RUNNING])
    rows = connection.execute(query.where(StoredJob.array_id == array_id, is_going)).all()
    return rows[0].array_limit if rows else None, [row.native_id for row in rows]


def next_retry(connection: sa.Connection, cluster: str, after: datetime) -> datetime | None:
    """Return the first time later than `after` at which a job's back-off ends."""
    query = select(sa.func.min(StoredJob.not_before)).where(
        StoredJob.cluster == cluster, col(StoredJob.not_before) > after
    )
    return connection.scalar(query)


def refusal_ahead(connection: sa.Connection, job_id: int) -> tuple[int, str | None] | None:
    """Return the id of the refused job that this one waits behind, and the scheduler's message."""
    own_lane = select(StoredJob.cluster, StoredJob.lane).where(StoredJob.id == job_id)
    cluster, lane = connection.execute(own_lane).one()
    query = (
        select(StoredJob.id, StoredJob.detail)
        .select_from(WITH_LATEST_ATTEMPT)
        .where(_was_refused(cluster), StoredJob.lane == lane, StoredJob.id != job_id)
        .order_by(col(StoredJob.id))
    )
    row = connection.execute(query.limit(1)).first()
    return (row.id, row.detail) if row else None


def _count_by_array(
    connection: sa.Connection, cluster: str, *conditions: sa.ColumnElement[bool]
) -> Counter[ArrayLimit]:
    query = (
        select(StoredJob.array_id, StoredJob.array_limit, sa.func.count())
        .select_from(WITH_LATEST_ATTEMPT)
        .where(live_on(cluster), col(StoredAttempt.uid).is_(None), *conditions)
        .group_by(col(StoredJob.array_id), col(StoredJob.array_limit))
    )
    rows = connection.execute(query)
    return Counter({ArrayLimit(array_id, limit): count for array_id, limit, count in rows})


def _ready_jobs(cluster: str, now: datetime) -> sa.Select[*tuple[Any, ...]]:
    stage, not_before = col(StoredJob.stage), col(StoredJob.not_before)
    blocked_lanes = (
        select(StoredJob.lane)
        .select_from(WITH_LATEST_ATTEMPT)
        .where(_was_refused(cluster), not_before > now)
        .correlate(None)
    )
    # Without the `+`, SQLite would go through all the cluster's jobs.
    is_here = col(StoredJob.cluster) + "" == cluster
    may_have_arrived = IDS_IN_FLIGHT.where(col(StoredAttempt.suspected).is_(None))
    unconfirmed_lanes = select(StoredJob.lane).correlate(None)
    unconfirmed_lanes = unconfirmed_lanes.where(col(StoredJob.id).in_(may_have_arrived), is_here)
    return (
        sa.select(
            col(StoredJob.id),
            col(StoredJob.spec),
            col(StoredJob.lane),
            col(StoredJob.deferrals),
            col(StoredJob.array_id),
            col(StoredJob.array_limit),
            col(StoredJob.array_index),
        )
        .select_from(WITH_LATEST_ATTEMPT)
        .where(
            live_on(cluster),
            col(StoredJob.state) == State.PENDING,
            stage.is_(None) | (stage == Stage.ACTIVE),
            not_before.is_(None) | (not_before <= now),
            col(StoredAttempt.in_flight).is_not(True),
            col(StoredJob.lane).not_in(blocked_lanes),
            col(StoredJob.lane).not_in(unconfirmed_lanes),
            pauses.NOT_PAUSED,
            IS_VISIBLE,
        )
        .order_by(col(StoredJob.id))
    )


def _was_refused(cluster: str) -> sa.ColumnElement[bool]:
    """Match the jobs that the scheduler would not take just now, whose attempt is still open.

    A job that waits after a closed attempt, as before a retry, blocks no other job. Nor does one
    that waits for a file of its own.
    """
    not_set_up = select(StoredFault.job_id).where(StoredFault.step == Step.SET_UP).correlate(None)
    return sa.and_(
        col(StoredJob.cluster) == cluster,
        col(StoredJob.not_before).is_not(None),
        col(StoredAttempt.outcome).is_(None),
        col(StoredJob.id).not_in(not_set_up),
    )
