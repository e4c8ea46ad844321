"""Stores which jobs commands wait for, so that the holder of a cluster's lease can watch them.

A wait counts only while its process lives. One on another host, where that cannot be checked,
expires by the database's clock unless it is renewed.
"""

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.id_ranges import Ranges, covering
from tracker.store.database import upsert
from tracker.store.leases import database_time
from tracker.store.tables import StoredJob, StoredWait
from tracker.system.processes import Process

TERM_SECONDS = 30
_LAST_ID = 2**63 - 1


def put(connection: sa.Connection, wait_id: str, process: Process, ranges: Ranges) -> None:
    """Store a wait, or replace it, for a whole term from now."""
    latest = {"ranges": ranges, "expires": database_time(connection) + TERM_SECONDS}
    insert = upsert(connection, StoredWait).values(id=wait_id, **latest, **process._asdict())
    connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=latest))


def remove(connection: sa.Connection, wait_id: str) -> None:
    """Delete a wait, and any that have expired."""
    has_expired = col(StoredWait.expires) < database_time(connection)
    connection.execute(sa.delete(StoredWait).where((col(StoredWait.id) == wait_id) | has_expired))


def of_all_jobs(connection: sa.Connection) -> Ranges:
    """Return a range that covers every live job, and all that will be stored."""
    live = select(StoredJob.id).where(col(StoredJob.ended_at).is_(None))
    newest = connection.scalar(select(sa.func.max(StoredJob.id))) or 0
    return ((min(connection.scalars(live), default=newest), _LAST_ID),)


def job_ranges(connection: sa.Connection) -> Ranges:
    """Return ranges of ids that include every job that a live process waits for."""
    process = (getattr(StoredWait, name) for name in Process._fields)
    query = select(col(StoredWait.ranges)).add_columns(*process)
    rows = connection.execute(query.where(col(StoredWait.expires) > database_time(connection)))
    return covering(
        each for ranges, *fields in rows if not Process(*fields).is_dead for each in ranges
    )
