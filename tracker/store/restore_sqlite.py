"""Replaces an SQLite database with a backup."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tracker.core.errors import InputError
from tracker.store.database import Database
from tracker.store.sqlite_backup import LOGS
from tracker.store.sqlite_location import beside

SIGNATURE = b"SQLite format 3\0"


def revision_of(backup: Path) -> str | None:
    """Return the backup's schema revision, or None if it is not a tracker's.

    The whole file is read, and `InputError` is raised if it is damaged.
    """
    with _reading(backup) as source:
        (verdict,) = source.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)
        tables = {name for (name,) in source.execute("SELECT name FROM sqlite_master")}
        if not {"alembic_version", "tracker_jobs"} <= tables:
            return None
        return next((str(row[0]) for row in source.execute("SELECT * FROM alembic_version")), None)


def overwrite(database: Database, backup: Path) -> None:
    """Copy the backup into a sound database, in one transaction that its other users will see."""
    with _reading(backup) as source, database.explaining(), database.raw_sqlite() as target:
        source.backup(target)


def replace(database: Path, backup: Path, kept_as: Path) -> None:
    """Put the backup in the place of a file that is missing or unusable, and keep that file."""
    real, draft = beside(database, ""), beside(database, ".partial")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(draft)) as target, _reading(backup) as source:
            source.backup(target)
        beside(database, "-shm").unlink(missing_ok=True)
        for suffix in (*LOGS, ""):
            if (old := beside(database, suffix)).exists():
                old.rename(f"{kept_as}{suffix}")
        draft.rename(real)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _reading(backup: Path) -> Iterator[sqlite3.Connection]:
    """Open a backup without writing beside it, unless it was copied together with its log."""
    has_log = any(log.exists() and log.stat().st_size for log in (beside(backup, s) for s in LOGS))
    uri = f"{backup.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as source:
            yield source
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot restore {backup}: {error}") from None
    except sqlite3.Error as error:
        raise InputError(f"the backup {backup} is damaged: {error}") from None
