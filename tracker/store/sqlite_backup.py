"""Tells an SQLite backup from a database in use, so that it is never mixed with an old WAL.

SQLite applies a WAL or a rollback journal to whatever file has the matching name. It also counts
the changes to a file's schema, and starts a backup's count at 1, which no tracker's database has.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from tracker.core.errors import TrackerError
from tracker.store.database import Database, is_sqlite
from tracker.store.sqlite_location import beside

LOGS = ("-wal", "-journal")
"""These are the suffixes of the files in which SQLite keeps changes to a database."""
_COUNT_OF_A_BACKUP = 1


class StaleLogError(TrackerError):
    """The database file and the log beside it do not belong together."""


def is_unused_backup(connection: sa.Connection) -> bool:
    if not is_sqlite(connection):
        return False
    return connection.exec_driver_sql("PRAGMA schema_version").scalar() == _COUNT_OF_A_BACKUP


def mark_as_in_use(database: Database) -> None:
    """Change the schema of a backup that has been put in place, and change it back."""
    if database.path is None:
        return
    with database.read() as connection:
        if not is_unused_backup(connection):
            return
    with database.write() as connection:
        connection.exec_driver_sql("CREATE VIEW tracker_in_use AS SELECT 1")
        connection.exec_driver_sql("DROP VIEW tracker_in_use")
    with database.explaining(), database.raw_sqlite() as raw:
        raw.execute("PRAGMA wal_checkpoint(FULL)").fetchall()


def refuse_stale_log(database: Path) -> None:
    """Raise `StaleLogError` if a backup has been copied beside the last database's changes."""
    for log in (beside(database, suffix) for suffix in LOGS):
        if _is_older(log, database) and _count_in_file(database) == _COUNT_OF_A_BACKUP:
            raise StaleLogError(
                f"{database} has been replaced by a backup, but {log} is left from the database "
                "before it, and would damage it. Run `tracker db restore BACKUP`; or stop every "
                f"tracker, and delete {log}"
            )


def _is_older(log: Path, database: Path) -> bool:
    """Return whether the log has content, and the database file has been changed since."""
    with suppress(OSError):
        status = log.stat()
        return status.st_size > 0 and status.st_mtime_ns <= database.stat().st_ctime_ns
    return False


def _count_in_file(database: Path) -> int | None:
    """Read the count without any log. A plain `open` would drop this process's locks on closing."""
    uri = f"{database.as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as raw:
        return int(raw.execute("PRAGMA schema_version").fetchone()[0])
    return None
