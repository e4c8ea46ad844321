"""Resets the stored deadlines and back-offs, which mean nothing after the clock has jumped."""

from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.store import components, jobs
from tracker.store.outbox import WAITING
from tracker.store.tables import (
    StoredAttempt,
    StoredComponent,
    StoredEffect,
    StoredFault,
    StoredJob,
)


def last_poll(connection: sa.Connection) -> datetime | None:
    """Return when the latest poll of any component began."""
    return connection.scalar(select(sa.func.max(StoredComponent.polled_at)))


def reset(connection: sa.Connection, now: datetime) -> None:
    """End every back-off, and restart every wait that would end in giving up."""
    _end_back_offs(connection, now)
    _restart_grace_periods(connection, now)
    components.wake(connection, components.wakeups(connection))
    times = (StoredComponent.polled_at, StoredComponent.reached_at, StoredComponent.good_since)
    connection.execute(sa.update(StoredComponent).values(dict.fromkeys(times)))
    for time in (StoredComponent.due_at, StoredComponent.failing_since):
        restarted = sa.update(StoredComponent).values({time: now})
        connection.execute(restarted.where(col(time).is_not(None)))
    connection.execute(sa.delete(StoredFault))


def _end_back_offs(connection: sa.Connection, now: datetime) -> None:
    connection.execute(
        sa.update(StoredJob)
        .where(col(StoredJob.not_before) > now)
        .values({StoredJob.not_before: now, StoredJob.version: StoredJob.version + 1})
    )
    connection.execute(
        sa.update(StoredEffect)
        .where(WAITING)
        .values({StoredEffect.next_try_at: now, StoredEffect.failing_since: None})
    )


def _restart_grace_periods(connection: sa.Connection, now: datetime) -> None:
    open_attempts = sa.update(StoredAttempt).where(col(StoredAttempt.outcome).is_(None))
    missing = open_attempts.where(col(StoredAttempt.doubt_since).is_not(None))
    connection.execute(missing.values({StoredAttempt.doubt_since: now}))
    for job_id, verdict in jobs.verdicts(connection).items():
        restarted = {StoredAttempt.verdict: replace(verdict, heard_at=now)}
        connection.execute(
            open_attempts.where(col(StoredAttempt.job_id) == job_id).values(restarted)
        )
