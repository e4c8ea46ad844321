"""Connections and transactions, which behave the same on SQLite and PostgreSQL."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite
from sqlmodel import Session, SQLModel, UTCDateTime

from tracker.core.chunks import chunks
from tracker.core.errors import TrackerError
from tracker.store import journal, sqlite_location
from tracker.store.columns import SqliteTime
from tracker.store.postgres_url import PostgresUrl
from tracker.system.files import make_private_directory

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

_BUSY_SECONDS = 30
_RETRY_SECONDS = 0.002
_GAP_SECONDS = 2 * _RETRY_SECONDS
_STALL_SECONDS = 10
_WRITERS_LIMITS = (
    f"SELECT set_config('idle_in_transaction_session_timeout', '{_STALL_SECONDS}s', true), "
    f"set_config('lock_timeout', '{_BUSY_SECONDS}s', true), "
    "set_config('application_name', 'tracker, writing', true)"
)
_END_STALLED_WRITES = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND application_name = 'tracker, writing' AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - interval '{_STALL_SECONDS}s'
"""
_CONNECTION = {
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
"""With these settings, a server that has vanished is noticed within seconds.

The URL can override them.
"""
_HINTS = {
    "is full|No space left": "make room; nothing that was stored is lost",
    "is locked|lock timeout": f"another process has been writing to it for {_BUSY_SECONDS} seconds",
    "malformed|not a database": "it is damaged; restore a backup with `tracker db restore`",
}
_ADVISORY_LOCK = int.from_bytes(b"tracker")

T = TypeVar("T")


class DatabaseError(TrackerError):
    """The database cannot be used just now."""


class Database:
    """The tracker's database, which hands out read and write transactions."""

    def __init__(self, location: Path | str, state_dir: Path | None = None) -> None:
        """Prepare to connect. Without a `state_dir`, no journal is kept."""
        self.location = location if isinstance(location, Path) else PostgresUrl.parse(location)
        self.path = location if isinstance(location, Path) else None
        self.engine = (
            _sqlite_engine(self.location)
            if isinstance(self.location, Path)
            else _postgres_engine(self.location)
        )
        self._written_at = 0.0
        self._is_closed = False
        self.has_moved = self.path is not None and sqlite_location.has_moved(self.path)
        self.journal = (
            journal.Journal(state_dir, _place(self.location, state_dir)) if state_dir else None
        )

    def __str__(self) -> str:
        """Name the database without its password, so that the text is safe to show."""
        return str(self.location)

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(writes=False)

    @contextmanager
    def write(
        self, *, patient: bool = False, lines: journal.Lines | None = None
    ) -> Iterator[sa.Connection]:
        """Open a write transaction.

        Never run a command or make a request inside one, because on SQLite all other writers wait.
        PostgreSQL ends a transaction that stalls, as in a frozen process, unless it is `patient`.
        Any `lines` from earlier transactions go into the journal with this one's.
        """
        if self.path and self.has_moved:
            raise sqlite_location.moved_error(self.path)
        with closing(lines or journal.Lines()) as lines:
            with self._transaction(writes=True) as connection:
                if not (self.path or patient):
                    connection.exec_driver_sql(_WRITERS_LIMITS)
                with journal.recording(connection, lines):
                    yield connection
                start = self.journal and lines.size and self.journal.reserve(connection, lines)
            self._written_at = time.monotonic()
            if self.journal and start:
                self.journal.write(start, lines)

    def end_stalled_writes(self) -> None:
        """End the stalled write transactions of other trackers on PostgreSQL.

        The server's own timeout does not apply to a client that froze in the middle of a batch.
        """
        if not self.path:
            with self.read() as connection:
                connection.exec_driver_sql(_END_STALLED_WRITES)

    def batches(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        """Split items into batches that are each written in one transaction."""
        for number, batch in enumerate(chunks(items)):
            if number:
                self.let_others_write()
            yield batch

    def let_others_write(self) -> None:
        """Leave a short gap after our last write, because SQLite does not queue its writers."""
        if self.path:
            time.sleep(max(self._written_at + _GAP_SECONDS - time.monotonic(), 0))

    def set_journal_mode(self, *, wal: bool) -> None:
        """Set SQLite's journal mode, which is kept in the file.

        A file cannot leave WAL while another process has it open. It is then left as it is, for
        the next process that opens it alone.
        """
        with self.explaining(), self.raw_sqlite() as raw:
            if wal:
                _execute_when_unlocked(raw, "PRAGMA journal_mode = WAL")
            elif raw.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                try:
                    _execute_when_unlocked(raw, "PRAGMA journal_mode = DELETE", seconds=0)
                except sqlite3.OperationalError as error:
                    if "locked" not in str(error):
                        raise

    @contextmanager
    def raw_sqlite(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as connection:
            yield _driver_of(connection)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a driver's error into a `DatabaseError` that names the database and quotes no
        values.
        """
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            hint = "".join(f" ({h})" for signs, h in _HINTS.items() if re.search(signs, cause))
            raise DatabaseError(f"cannot use the database {self}: {cause}{hint}") from error

    def close_idle_connections(self) -> None:
        """Close the connections that no thread is using. New ones are opened as they are needed."""
        self.engine.pool.dispose()

    def close(self) -> None:
        """Close the connections. One that a thread still uses is closed when that use ends."""
        self._is_closed = True
        self.close_idle_connections()

    @contextmanager
    def _connection(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        finally:
            if self._is_closed:
                self.close_idle_connections()

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[sa.Connection]:
        with self.explaining(), self._connection() as connection:
            connection.execution_options(writes=writes)
            with connection.begin():
                yield connection


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


def lock_inserts(connection: sa.Connection) -> None:
    """Wait for other transactions that have called this, and keep later ones out until ours ends.

    On SQLite it does nothing, because only one transaction can write at a time there.
    """
    if not is_sqlite(connection):
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))


def upsert(connection: sa.Connection, model: type[SQLModel]) -> "sqlite.Insert | postgresql.Insert":
    """Start an INSERT to which an ON CONFLICT clause can be added, on either database."""
    if is_sqlite(connection):
        return sqlite.insert(model)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(model)


@contextmanager
def session_on(connection: sa.Connection) -> Iterator[Session]:
    """Open a session inside the connection's transaction, to read or change single rows as models.

    Changes to the models are written when the block ends, and commit with that transaction.
    """
    with Session(connection) as session:
        yield session
        session.flush()


def _place(location: Path | PostgresUrl, state_dir: Path) -> str:
    """Say where a database is, in words that stay the same if the state folder is moved."""
    if isinstance(location, PostgresUrl):
        return f"{location} {location.parameters.get('options', '')}"
    return os.path.relpath(os.path.realpath(location), os.path.realpath(state_dir))


def _sqlite_engine(path: Path) -> sa.Engine:
    make_private_directory(path.parent)
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its journals the same mode.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": _BUSY_SECONDS},
        max_overflow=-1,
        hide_parameters=True,
    )
    engine.dialect.colspecs = {**engine.dialect.colspecs, UTCDateTime: SqliteTime}

    @sa.event.listens_for(engine, "connect")
    def configure(raw: sqlite3.Connection, _record: Any) -> None:
        raw.isolation_level = None  # The driver would leave DDL outside our transactions.
        raw.execute("PRAGMA foreign_keys = ON")
        raw.execute("PRAGMA synchronous = FULL")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # Writers lock at once, because a reader that starts to write fails if another has written.
        if connection.get_execution_options().get("writes"):
            _execute_when_unlocked(_driver_of(connection), "BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql("BEGIN")

    return engine


def _driver_of(connection: sa.Connection) -> sqlite3.Connection:
    raw = connection.connection.dbapi_connection
    assert isinstance(raw, sqlite3.Connection)
    return raw


def _execute_when_unlocked(
    raw: sqlite3.Connection, statement: str, seconds: float | None = None
) -> None:
    """Run a statement as soon as the database's lock is free, or fail after `seconds`.

    SQLite's own retry soon slows to ten tries a second, and would miss the pauses between another
    writer's batches. A change of the journal mode is not retried at all.
    """
    deadline = time.monotonic() + (_BUSY_SECONDS if seconds is None else seconds)
    raw.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                raw.execute(statement).fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
    finally:
        raw.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")


def _postgres_engine(url: PostgresUrl) -> sa.Engine:
    return sa.create_engine(
        "postgresql+psycopg://",
        connect_args={**_CONNECTION, **url.parameters},
        max_overflow=-1,
        pool_pre_ping=True,
        hide_parameters=True,
    )
