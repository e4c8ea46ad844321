"""Copies everything in an SQLite file into an empty PostgreSQL database."""

import sqlalchemy as sa

from tracker.core.chunks import BATCH
from tracker.core.errors import TrackerError
from tracker.store import ids, leases, totals
from tracker.store.database import Database, lock_inserts
from tracker.store.tables import LEASES, StoredJob, Table


def copy(source: Database, target: Database) -> int:
    """Copy all rows with their ids, in one transaction, and return the number of jobs.

    Both databases must have the current schema.
    """
    # The source is locked for writing too, or the copy could miss what others write meanwhile.
    with source.write() as old, target.write(patient=True) as new:
        lock_inserts(new)
        for database, connection in ((source, old), (target, new)):
            if holder := next(iter(leases.users(connection)), None):
                raise TrackerError(f"{holder} is using {database}; stop it, then copy")
        if _count_jobs(new):
            raise TrackerError(f"{target} has jobs already; copy into an empty database")
        for table in Table.metadata.sorted_tables:
            if table is not LEASES:
                new.execute(table.delete())  # A daemon may have run on the empty database.
                for rows in old.execute(table.select()).mappings().partitions(BATCH):
                    new.execute(table.insert(), list(map(dict, rows)))
        totals.recount(new)
        ids.skip_to(new, ids.last(old))  # The highest ids may have been pruned.
        new.exec_driver_sql(f"ANALYZE {', '.join(Table.metadata.tables)}")
        return _count_jobs(new)


def _count_jobs(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(StoredJob)).scalar_one()
