"""Leases, which let only one process at a time work on a component.

A lease expires by the database's clock unless it is renewed. Its holder checks it inside each write
transaction, so a process that was frozen cannot overwrite its successor's work.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.errors import TrackerError
from tracker.store.database import Database, T, is_sqlite, session_on, upsert
from tracker.store.tables import StoredLease
from tracker.system.processes import Process

TERM_SECONDS = 20
_FORGOTTEN_SECONDS = 30 * 86400

ADMISSION = "duty:gates"
"""The lease for admitting jobs and running their hooks. Its name is stored, and must not change."""

VERIFICATION = "duty:reviews"
"""The lease for verifying verdicts. Its name is stored, and must not change."""

TRANSFERS = "duty:transfers"
"""The lease for uploads and downloads."""

USAGE = "duty:usage"
"""The lease for fetching what runs used. Only a daemon takes it."""

STORING = "duty:storing"
"""The lease for storing a large submission, or for deleting one that was left incomplete."""

Role = Literal["daemon", "command"]


class LeaseLostError(TrackerError):
    """Another process has taken the lease over."""


@dataclass(frozen=True, slots=True)
class Holder:
    """A process that takes leases. It has a new id each time that it starts to work."""

    id: str
    role: str
    process: Process
    since: datetime

    @classmethod
    def new(cls, role: Role, process: Process, now: datetime) -> "Holder":
        return cls(uuid.uuid4().hex, role, process, now)

    def __str__(self) -> str:
        return f"a tracker {self.role} (pid {self.process.pid} on {self.process.host})"


@dataclass(frozen=True, slots=True)
class Lease:
    """A lease that this process has taken. All of its worker's writes go through it."""

    database: Database
    name: str
    holder: Holder

    def batches(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        return self.database.batches(items)

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a write transaction, during which the lease is certainly still ours."""
        with self.database.write() as connection:
            self.check(connection)
            yield connection

    def check(self, connection: sa.Connection) -> None:
        """Raise `LeaseLostError` unless the lease is ours.

        It then stays ours until the transaction ends.
        """
        with session_on(connection) as session:
            row = session.get(StoredLease, self.name, with_for_update={"read": True})
        if row is None or row.holder != self.holder.id:
            raise LeaseLostError(f"another process has taken over {self.name}")


def for_cluster(cluster: str) -> str:
    return f"cluster:{cluster}"


def for_source(source: str) -> str:
    return f"source:{source}"


def for_reporter(reporter: str) -> str:
    """Return the name of a reporter's lease, which is also the target of its reports."""
    return f"reporter:{reporter}"


def for_daemon(host: str) -> str:
    return f"daemon:{host}"


def request_for(lease: str) -> str:
    """Return the name of the lease by which a daemon asks a command for another lease."""
    return f"request:{lease}"


def holders(connection: sa.Connection) -> dict[str, Holder]:
    """Return the holder of each lease that is in force. A process known to be dead holds none."""
    query = select(StoredLease).where(col(StoredLease.expires) > database_time(connection))
    with session_on(connection) as session:
        found = {row.name: _holder(row) for row in session.exec(query)}
    return {name: holder for name, holder in found.items() if not holder.process.is_dead}


def users(connection: sa.Connection) -> list[Holder]:
    """Return every process that may be using the database.

    That includes live processes on this host whose leases have expired, since they may be only
    frozen.
    """
    with session_on(connection) as session:
        here = [h for h in map(_holder, session.exec(select(StoredLease))) if h.process.is_here]
    alive = (holder for holder in here if not holder.process.is_dead)
    return list(dict.fromkeys([*holders(connection).values(), *alive]))


def held_by(connection: sa.Connection, holder: Holder) -> set[str]:
    """Return the names of a holder's leases, including expired ones that nobody has taken over."""
    return set(connection.scalars(select(StoredLease.name).where(StoredLease.holder == holder.id)))


def take(database: Database, name: str, holder: Holder) -> Lease | None:
    """Take a lease and return it. Return None if it is in force for another holder."""
    with database.write() as connection, session_on(connection) as session:
        current = session.get(StoredLease, name, with_for_update=True)
        if current and current.holder != holder.id and name in holders(connection):
            return None
        values = {
            "holder": holder.id,
            "role": holder.role,
            "taken_at": holder.since,
            "expires": database_time(connection) + TERM_SECONDS,
            **holder.process._asdict(),
        }
        if current:
            current.sqlmodel_update(values)
        else:
            # There was no row to lock, so this is an upsert: another process may insert one first.
            insert = upsert(connection, StoredLease).values(name=name, **values)
            connection.execute(insert.on_conflict_do_nothing())
        won = session.get_one(StoredLease, name).holder == holder.id
    return Lease(database, name, holder) if won else None


def renew(database: Database, holder: Holder) -> None:
    """Extend all of a holder's leases by a whole term from now."""
    with database.write() as connection:
        extend(connection, holder)


def extend(connection: sa.Connection, holder: Holder) -> None:
    """Renew a holder's leases inside a transaction."""
    held = sa.update(StoredLease).where(col(StoredLease.holder) == holder.id)
    connection.execute(held.values({StoredLease.expires: database_time(connection) + TERM_SECONDS}))


def give_back(database: Database, holder: Holder, name: str | None = None) -> None:
    """Delete one of a holder's leases or else all of them, and any that expired long ago."""
    with database.write() as connection:
        is_held = col(StoredLease.holder) == holder.id
        if name is not None:
            is_held &= col(StoredLease.name) == name
        is_ancient = col(StoredLease.expires) < database_time(connection) - _FORGOTTEN_SECONDS
        connection.execute(sa.delete(StoredLease).where(is_held | is_ancient))


def _holder(row: StoredLease) -> Holder:
    process = Process(row.host, row.namespace, row.pid, row.birth)
    return Holder(row.holder, row.role, process, row.taken_at)


def database_time(connection: sa.Connection) -> sa.ColumnElement[float]:
    """Return the database's own time, in seconds since the epoch."""
    if is_sqlite(connection):
        return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    return sa.literal_column("extract(epoch FROM clock_timestamp())", sa.Double)
