"""Attempts that are closed, and must not run if a scheduler turns out to have them after all."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.states import Outcome, State
from tracker.store.tables import ATTEMPTS, JOBS


def forbidden(connection: sa.Connection, tokens: Sequence[str]) -> dict[str, int]:
    """Of these tokens, those that no live job may carry, each with its job's id.

    A job that ran to its end is left out: if it is in the queue again, a person requeued it.
    """
    query = (
        sa.select(ATTEMPTS.c.token, ATTEMPTS.c.job_id)
        .join(JOBS)
        .where(
            ATTEMPTS.c.outcome.is_not(None),
            ATTEMPTS.c.native_id.is_(None)
            | (ATTEMPTS.c.outcome == Outcome.CANCELLED)
            | (ATTEMPTS.c.number < JOBS.c.attempt)
            | (JOBS.c.state == State.PENDING),
        )
    )
    return {
        token: job_id
        for chunk in chunks(tokens)
        for token, job_id in connection.execute(query.where(ATTEMPTS.c.token.in_(chunk)))
    }


def realms(connection: sa.Connection, cluster: str, now: datetime) -> dict[str, str]:
    """The tokens of submissions that may yet land, each with where it would."""
    query = (
        sa.select(ATTEMPTS.c.token, ATTEMPTS.c.realm)
        .join(JOBS)
        .where(ATTEMPTS.c.watch_until > now, JOBS.c.cluster == cluster)
    )
    return dict(connection.execute(query).all())


def end(connection: sa.Connection, tokens: Sequence[str]) -> None:
    """They did land, and have been cancelled."""
    for chunk in chunks(tokens):
        update = ATTEMPTS.update().where(ATTEMPTS.c.token.in_(chunk))
        connection.execute(update.values(watch_until=None))
