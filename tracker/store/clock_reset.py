"""The times that are stored in order to wait, and that mean nothing once the clock has jumped."""

from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa

from tracker.store import components, jobs
from tracker.store.outbox import WAITING
from tracker.store.tables import ATTEMPTS, CLUSTERS, JOBS, OUTBOX


def last_poll(connection: sa.Connection) -> datetime | None:
    latest: datetime | None = connection.scalar(sa.select(sa.func.max(CLUSTERS.c.polled_at)))
    return latest


def reset(connection: sa.Connection, now: datetime) -> None:
    """Each back-off is over, and each wait that would end in giving up starts afresh."""
    later = JOBS.c.not_before > now
    connection.execute(
        JOBS.update().where(later).values(not_before=now, version=JOBS.c.version + 1)
    )
    doubted = ATTEMPTS.c.outcome.is_(None) & ATTEMPTS.c.doubt_since.is_not(None)
    connection.execute(ATTEMPTS.update().where(doubted).values(doubt_since=now))
    connection.execute(OUTBOX.update().where(WAITING).values(next_try_at=now, failing_since=None))
    for job_id, verdict in jobs.verdicts(connection).items():
        in_review = ATTEMPTS.update().filter_by(job_id=job_id, outcome=None)
        connection.execute(in_review.values(verdict=replace(verdict, heard_at=now)))
    names = list(components.wakeups(connection))
    components.wake(connection, names)
    connection.execute(CLUSTERS.update().values(polled_at=None, reached_at=None, good_since=None))
