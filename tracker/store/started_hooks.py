"""Remembers the hooks that were started after the backup that the database was restored from.

When such a hook's turn comes, the tracker follows that run instead of starting another.
"""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.states import Hook
from tracker.store.database import session_on
from tracker.store.tables import StoredMemo

ENDED = "ended"
"""This stands for a run's ticket if the run has left the queue of hooks, and left no record."""


def remember(connection: sa.Connection, tickets: Mapping[tuple[int, Hook], str]) -> None:
    """Store the ticket of each run, by its job's id and its hook."""
    with session_on(connection) as session:
        for (job_id, hook), ticket in tickets.items():
            session.merge(StoredMemo(job_id=job_id, target=hook, text=ticket))


def of(connection: sa.Connection, job_ids: Sequence[int]) -> dict[tuple[int, str], str]:
    query = select(StoredMemo.job_id, StoredMemo.target, StoredMemo.text)
    query = query.where(col(StoredMemo.target).in_(list(Hook)))
    return {
        (job_id, hook): ticket
        for chunk in chunks(job_ids)
        for job_id, hook, ticket in connection.execute(
            query.where(col(StoredMemo.job_id).in_(chunk))
        )
    }


def forget(connection: sa.Connection, job_id: int, hook: str) -> None:
    is_its_own = (col(StoredMemo.job_id) == job_id) & (col(StoredMemo.target) == hook)
    connection.execute(sa.delete(StoredMemo).where(is_its_own))
