"""Tells an SQLite backup from a database in use, so that it is never mixed with an old WAL.

SQLite applies a WAL or a rollback journal to whatever file has the matching name. It also counts
the changes to a file's schema, and starts a backup's count at 1, which no tracker's database has.
A plain copy of the file keeps its count, and is known only by the damage that the WAL would do.
"""

import os
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

from tracker.core.errors import TrackerError
from tracker.store.database import Database, is_sqlite
from tracker.store.sqlite_location import beside, process_with_lock

LOGS = ("-wal", "-journal")
"""These are the suffixes of the files in which SQLite keeps changes to a database."""
_COUNT_OF_A_BACKUP = 1
_WITH_LOG, _WITHOUT_LOG = "mode=ro", "immutable=1"
_WAL_HEADER = struct.Struct(">8xI4x8s8x")
"""This has the size of a page, and the salt that marks the frames which are still valid."""
_WAL_FRAME = struct.Struct(">4xI8s8x")
"""This comes before each page. It has the database's size if the page ends a commit, and a salt."""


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
        if _is_older(log, database) and (_is_a_backup(database) or _would_damage(log, database)):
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


def _is_a_backup(database: Path) -> bool:
    return _ask(database, _WITHOUT_LOG, "schema_version") == _COUNT_OF_A_BACKUP


def _would_damage(log: Path, database: Path) -> bool:
    """Return whether a WAL that a crash has left turns a sound file into a damaged one."""
    if not log.name.endswith("-wal") or process_with_lock(database):
        return False
    check = "integrity_check(1)"
    is_damaged = _ask(database, _WITH_LOG, check) not in ("ok", None)
    # The WAL of a larger database may also leave a sound file, in which rows are missing.
    pages = _pages_after(log)
    is_damaged |= pages is not None and _ask(database, _WITH_LOG, "page_count") not in (pages, None)
    return is_damaged and _ask(database, _WITHOUT_LOG, check) == "ok"


def _pages_after(log: Path) -> int | None:
    """Return how many pages the database had at a WAL's last commit, or None if it has none."""
    pages = None
    with suppress(OSError, struct.error), log.open("rb") as file:
        page_bytes, salt = _WAL_HEADER.unpack(file.read(_WAL_HEADER.size))
        while (frame := _WAL_FRAME.unpack(file.read(_WAL_FRAME.size)))[1] == salt:
            pages = frame[0] or pages
            file.seek(page_bytes, os.SEEK_CUR)
    return pages


def _ask(database: Path, how: str, pragma: str) -> object:
    """Return a pragma's value without changing the file, or else the damage that was found.

    A plain `open` would drop this process's locks on closing.
    """
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?{how}", uri=True)) as raw:
            return raw.execute(f"PRAGMA {pragma}").fetchone()[0]
    except sqlite3.OperationalError:  # A lock or a full disk says nothing about the file.
        return None
    except sqlite3.Error as damage:
        return damage
