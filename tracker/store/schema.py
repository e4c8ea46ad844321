"""Checks the database's schema when it is opened, and upgrades it.

Alembic is slow to import, so it is imported only when there is something to migrate.
"""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from tracker.config import Config
from tracker.core.errors import TrackerError
from tracker.store import journal, leases, sqlite_backup, sqlite_location
from tracker.store.backup import back_up
from tracker.store.database import Database, is_sqlite, lock_inserts

_PACKAGE = Path(__file__).parent.parent
_SHIPPED = _PACKAGE / "_migrations"
MIGRATIONS = _SHIPPED if (_SHIPPED / "env.py").exists() else _PACKAGE.parent / "alembic"
_ALEMBIC = threading.Lock()
"""Alembic keeps its state in module variables, so only one thread may run it at a time."""


@dataclass(frozen=True, slots=True)
class Revisions:
    """The database's schema revision, and all the revisions that this release knows."""

    current: str | None
    known: tuple[str, ...]

    @property
    def head(self) -> str:
        return self.known[-1]

    @property
    def standing(self) -> str:
        """Say whether the database is `empty`, `current`, `older` or `newer`."""
        if self.current is None:
            return "empty"
        if self.current == self.head:
            return "current"
        return "older" if self.current in self.known else "newer"


def connect(config: Config) -> Database:
    """Connect to the database, whatever its schema is."""
    if isinstance(config.database, Path):
        if not config.trust_locks:
            sqlite_location.require_this_host(config.database)
        sqlite_backup.refuse_stale_log(config.database)
    return Database(config.database, config.state_dir)


def open_current(config: Config) -> Database:
    """Open the database, and set it up if it is new. Refuse an older or a newer one, untouched."""
    database = connect(config)
    try:
        found = revisions(database)
        _refuse_newer(database, found)
        if found.standing == "older":
            raise TrackerError(
                f"the database {database} has schema {found.current}, and this release needs "
                f"{found.head}; run `tracker db upgrade`"
            )
        if database.path:
            database.set_journal_mode(wal=not sqlite_location.network_file_system(database.path))
        if found.standing == "empty":
            migrate(database)
    except BaseException:
        database.close()
        raise
    return database


def require_set_up(config: Config) -> None:
    """Raise `TrackerError` if the database does not exist yet.

    A program that only reads must not create one, because an empty database looks healthy.
    """
    where = config.database
    if isinstance(where, str) or where.exists():
        with closing(connect(config)) as database:
            if revisions(database).standing != "empty":
                return
            where = str(database)
    raise TrackerError(
        f"there is no tracker's database at {where}; check the settings, "
        "or make one with `tracker db upgrade`"
    )


def revisions(database: Database) -> Revisions:
    with database.read() as connection:
        return revisions_at(current_revision(connection))


def revisions_at(current: str | None) -> Revisions:
    known = sorted(file.name[:4] for file in MIGRATIONS.glob("versions/[0-9][0-9][0-9][0-9]_*.py"))
    return Revisions(current, tuple(known))


def current_revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade(database: Database, now: datetime, on_backup: Callable[[Path], None]) -> None:
    """Apply all the pending revisions in one transaction. An SQLite file is backed up first."""
    found = revisions(database)
    _refuse_newer(database, found)
    if found.standing == "current":
        return
    if found.standing == "older":
        with database.read() as connection:
            if holder := next(iter(leases.users(connection)), None):
                raise TrackerError(f"{holder} is using the database; stop it, then upgrade")
        if path := database.path:
            backup = path.with_name(f"{path.name}.{found.current}.{now:%Y%m%dT%H%M%SZ}.bak")
            back_up(database, backup)
            on_backup(backup)
    migrate(database)


def damage(database: Database) -> str | None:
    """Read the whole SQLite file, and return what is wrong with it, or None."""
    if database.path is None:
        return None
    with database.read() as connection:
        verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()
    return None if verdict == "ok" else str(verdict)


def begin_migration(connection: sa.Connection) -> sa.RootTransaction:
    """Begin one transaction for all the pending revisions, so that a kill undoes them all."""
    if isinstance(raw := connection.connection.driver_connection, sqlite3.Connection):
        # Rebuilding a table would otherwise delete the rows that refer to it.
        raw.execute("PRAGMA foreign_keys = OFF")
        connection.detach()  # The pool must not hand out a connection without foreign keys.
    transaction = connection.execution_options(writes=True).begin()
    lock_inserts(connection)
    return transaction


def check_references(connection: sa.Connection) -> None:
    """Raise `TrackerError` if a migration has left a row whose job does not exist."""
    orphan = (
        is_sqlite(connection) and connection.exec_driver_sql("PRAGMA foreign_key_check").first()
    )
    if orphan:
        raise TrackerError(f"the upgrade was undone: rows of {orphan[0]} lost their job")


def apply_revisions(connection: sa.Connection, last: str = "head") -> None:
    """Run Alembic inside the caller's transaction."""
    from alembic import command
    from alembic.config import Config as AlembicConfig

    config = AlembicConfig(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, last)


def migrate(database: Database) -> None:
    """Apply the pending revisions, if there are any, with no questions asked."""
    with (
        database.explaining(),
        database.engine.connect() as connection,
        begin_migration(connection),
    ):
        is_new = current_revision(connection) is None
        apply_revisions(connection)
        if is_new:
            journal.begin_new(connection)


def _refuse_newer(database: Database, found: Revisions) -> None:
    if found.standing == "newer":
        raise TrackerError(
            f"the database {database} has schema {found.current}, from a newer release or another "
            f"program; this release knows up to {found.head}. Upgrade the tracker"
        )
