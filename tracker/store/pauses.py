"""Stores which clusters and sources are paused. A pause has the name of its component's lease."""

from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.store import journal, leases
from tracker.store.database import session_on, upsert
from tracker.store.tables import StoredJob, StoredPause


@dataclass(frozen=True, slots=True)
class Pause:
    """A pause says who stopped a cluster or a source from taking new work, why, and when."""

    actor: str
    reason: str | None
    since: datetime


def _paused_names(prefix: str) -> sa.Select[str]:
    name = col(StoredPause.name)
    return sa.select(sa.func.substr(name, len(prefix) + 1)).where(name.startswith(prefix))


NOT_PAUSED = sa.and_(
    col(StoredJob.cluster).not_in(_paused_names(leases.for_cluster(""))),
    col(StoredJob.source).not_in(_paused_names(leases.for_source(""))),
)
"""This matches the jobs whose cluster and source are both not paused."""


def current(connection: sa.Connection) -> dict[str, Pause]:
    with session_on(connection) as session:
        rows = session.exec(select(StoredPause))
        return {row.name: Pause(row.actor, row.reason, row.since) for row in rows}


def put(connection: sa.Connection, name: str, pause: Pause) -> None:
    values = asdict(pause)
    insert = upsert(connection, StoredPause).values(name=name, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))
    journal.record(connection, "pauses", [(name, values)])


def remove(connection: sa.Connection, name: str) -> bool:
    """End a pause, and return whether there was one."""
    statement = sa.delete(StoredPause).where(col(StoredPause.name) == name)
    if was_paused := connection.execute(statement).rowcount > 0:
        journal.record(connection, "pauses", [(name, None)])
    return was_paused
