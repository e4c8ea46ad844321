"""The jobs that may need a person. Each query uses an index, however long the history is."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime

import sqlalchemy as sa

from tracker.core.states import Action, Hook, State
from tracker.store import jobs
from tracker.store.job_rows import WITH_LATEST_ATTEMPT
from tracker.store.outbox import IS_REPORT, Waiting
from tracker.store.tables import ATTEMPTS, JOBS, OUTBOX


def dead_effects(connection: sa.Connection) -> dict[int, list[Waiting]]:
    """By job, those that still matter: nothing has replaced them, and their work is undone."""
    later = OUTBOX.alias("later")
    replaced = sa.select(1).where(
        later.c.job_id == OUTBOX.c.job_id,
        later.c.id > OUTBOX.c.id,
        later.c.target == OUTBOX.c.target,
    )
    undone = (
        ((OUTBOX.c.kind == Action.RELEASE.value) & (JOBS.c.state == State.HELD))
        | ((OUTBOX.c.kind == Action.HOLD.value) & (JOBS.c.state == State.SUBMITTED))
        | ((OUTBOX.c.kind == Hook.CLEANUP.value) & JOBS.c.ended_at.is_not(None))
    )
    query = (
        sa.select(*(OUTBOX.c[name] for name in Waiting._fields))
        .join(JOBS)
        .where(
            OUTBOX.c.status == sa.literal_column("'dead'"), ~IS_REPORT, undone, ~replaced.exists()
        )
    )
    found = defaultdict(list)
    for row in connection.execute(query):
        found[row.job_id].append(Waiting(*row))
    return found


def suspects(
    connection: sa.Connection, cluster: str, before: datetime, is_hopeless: Callable[[str], bool]
) -> Sequence[int]:
    """The polled jobs that may have been stuck since then, or whose `detail` is hopeless."""
    queued = JOBS.c.state == State.SUBMITTED
    details = sa.select(JOBS.c.detail).distinct().where(jobs.live_on(cluster), queued)
    hopeless = [detail for detail in connection.scalars(details) if is_hopeless(detail or "")]
    deadline = sa.extract("epoch", JOBS.c.changed_at) + ATTEMPTS.c.time_limit_seconds
    is_suspect = sa.or_(
        ATTEMPTS.c.in_flight,
        JOBS.c.wish.is_not(None),
        queued & JOBS.c.detail.in_(hopeless),
        (JOBS.c.state == State.HELD) & (JOBS.c.changed_at <= before),
        (JOBS.c.state == State.RUNNING) & (deadline <= before.timestamp()),
    )
    query = sa.select(JOBS.c.id).select_from(WITH_LATEST_ATTEMPT)
    return connection.scalars(query.where(jobs.polled_on(cluster), is_suspect)).all()


def lost(connection: sa.Connection, since: datetime) -> Sequence[int]:
    is_lost = JOBS.c.reason == sa.literal_column("'lost'")
    return connection.scalars(sa.select(JOBS.c.id).where(is_lost, JOBS.c.ended_at >= since)).all()


def often_abandoned(connection: sa.Connection, times: int) -> Sequence[int]:
    """The pending jobs whose last submissions were all unclear."""
    query = sa.select(JOBS.c.id).select_from(WITH_LATEST_ATTEMPT)
    abandoned = ATTEMPTS.c.watch_until.is_not(None)
    return connection.scalars(
        query.where(JOBS.c.not_before.is_not(None), JOBS.c.deferrals >= times, abandoned)
    ).all()
