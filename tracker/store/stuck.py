"""One query for each way in which a job can be stuck. These queries alone decide which jobs are.

Each uses an index, so none gets slower as the history grows. `before` is the time by which the job
should have moved on.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from tracker.core.states import Action, Hook, Reason, State
from tracker.store import outbox
from tracker.store.live import WITH_LATEST_ATTEMPT, live_on, polled_on
from tracker.store.outbox import DEAD, IS_REPORT, WAITING, Waiting
from tracker.store.tables import (
    StoredAttempt,
    StoredEffect,
    StoredJob,
)

_HAS_NO_WISH = col(StoredJob.wish).is_(None)
"""A job that has a wish can be stuck only because that wish is not confirmed."""


def unconfirmed_submissions(
    connection: sa.Connection, cluster: str, before: datetime
) -> Sequence[int]:
    """Return the jobs that are still in flight."""
    is_old = col(StoredAttempt.opened_at) <= before
    return _polled_jobs(connection, cluster, State.PENDING, is_old)


def unconfirmed_actions(connection: sa.Connection, cluster: str, before: datetime) -> list[Waiting]:
    """Return the holds, releases and cancels that no poll has confirmed."""
    query = outbox.SELECT.select_from(WITH_LATEST_ATTEMPT).where(
        col(StoredEffect.job_id) == StoredJob.id,
        col(StoredEffect.target) == outbox.target_of(cluster),
        WAITING,
        col(StoredEffect.created_at) <= before,
        polled_on(cluster),
    )
    return [Waiting(*row) for row in connection.execute(query)]


def held(connection: sa.Connection, cluster: str, before: datetime) -> Sequence[int]:
    """Return the jobs that are held, and that nobody has asked to release or cancel."""
    is_not_suspended = col(StoredJob.reason).is_distinct_from(Reason.SUSPENDED)
    is_old = col(StoredJob.changed_at) <= before
    return _polled_jobs(connection, cluster, State.HELD, _HAS_NO_WISH, is_not_suspended, is_old)


def unable_to_start(
    connection: sa.Connection, cluster: str, can_never_start: Callable[[str], bool]
) -> Sequence[int]:
    """Return the queued jobs whose `detail` says that waiting will not help."""
    is_queued = col(StoredJob.state) == State.SUBMITTED
    details = select(StoredJob.detail).distinct().where(live_on(cluster), is_queued)
    hopeless = [text for text in connection.scalars(details) if text and can_never_start(text)]
    if not hopeless:
        return []
    is_hopeless = col(StoredJob.detail).in_(hopeless)
    return _polled_jobs(connection, cluster, State.SUBMITTED, _HAS_NO_WISH, is_hopeless)


def past_time_limit(connection: sa.Connection, cluster: str, before: datetime) -> Sequence[int]:
    """Return the jobs that are still running after their time limit."""
    limit = col(StoredAttempt.time_limit_seconds)
    is_late = sa.extract("epoch", col(StoredJob.changed_at)) + limit <= before.timestamp()
    is_listed = col(StoredAttempt.doubt_since).is_(None)
    conditions = (_HAS_NO_WISH, is_listed, limit > 0, is_late)
    return _polled_jobs(connection, cluster, State.RUNNING, *conditions)


def lost(connection: sa.Connection, since: datetime) -> Sequence[int]:
    """Return the jobs that were given up as lost since a time."""
    is_lost = col(StoredJob.reason) == sa.literal_column("'lost'")
    query = select(StoredJob.id).where(is_lost, col(StoredJob.ended_at) >= since)
    return connection.scalars(query).all()


def often_abandoned(connection: sa.Connection, times: int) -> Sequence[int]:
    """Return the pending jobs that were deferred so many times, and last had to be abandoned."""
    query = (
        select(StoredJob.id)
        .select_from(WITH_LATEST_ATTEMPT)
        .where(
            col(StoredJob.not_before).is_not(None),
            StoredJob.deferrals >= times,
            col(StoredAttempt.watch_until).is_not(None),
        )
    )
    return connection.scalars(query).all()


def dead_effects(connection: sa.Connection) -> dict[int, list[Waiting]]:
    """Return, by job, the dead actions and cleanups that still matter.

    One matters if its work is still undone, and no later effect has replaced it.
    """
    later, kind = aliased(StoredEffect, name="later"), col(StoredEffect.kind)
    replaced = sa.select(1).where(
        col(later.job_id) == StoredEffect.job_id,
        col(later.id) > StoredEffect.id,
        col(later.target) == StoredEffect.target,
    )
    undone = (
        ((kind == Action.RELEASE.value) & (col(StoredJob.state) == State.HELD))
        | ((kind == Action.HOLD.value) & (col(StoredJob.state) == State.SUBMITTED))
        | ((kind == Hook.CLEANUP.value) & col(StoredJob.ended_at).is_not(None))
    )
    query = outbox.SELECT.join(StoredJob).where(DEAD, ~IS_REPORT, undone, ~replaced.exists())
    found = defaultdict(list)
    for row in connection.execute(query):
        found[row.job_id].append(Waiting(*row))
    return found


def _polled_jobs(
    connection: sa.Connection, cluster: str, state: State, *conditions: sa.ColumnElement[bool]
) -> Sequence[int]:
    query = select(StoredJob.id).select_from(WITH_LATEST_ATTEMPT)
    query = query.where(polled_on(cluster), StoredJob.state == state, *conditions)
    return connection.scalars(query).all()
