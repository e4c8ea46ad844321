"""Runs users' own queries.

The database itself keeps them from writing, so their text need not be inspected.
"""

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from tracker.core.errors import TrackerError
from tracker.store.database import Database

_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
_STORED_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}")
_READ_ONLY = "queries are read-only, and one SELECT at a time"


class Rows(NamedTuple):
    columns: list[str]
    values: Iterator[Sequence[Any]]

    @property
    def unique_columns(self) -> list[str]:
        """Return the columns' names, with a number added to each that is repeated.

        A join can give two columns the same name, and a mapping would lose one of them.
        """
        names: list[str] = []
        for column in self.columns:
            name, number = column, 1
            while name in names:
                number += 1
                name = f"{column}_{number}"
            names.append(name)
        return names


@contextmanager
def query(database: Database, text: str) -> Iterator[Rows]:
    """Run one read-only query.

    Rows are fetched as they are read, so a large result needs little memory.
    """
    if not text.strip(" \t\r\n;"):
        raise TrackerError("the query is empty")
    try:
        with (
            _on_sqlite(database.path, text) if database.path else _on_postgres(database, text) as r
        ):
            yield r
    except UnicodeEncodeError:
        raise TrackerError("the query is not UTF-8 text") from None


@contextmanager
def _on_sqlite(path: Path, text: str) -> Iterator[Rows]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as raw:
            # A read-only connection could still write other files, by ATTACH or VACUUM INTO.
            raw.set_authorizer(_authorize)
            raw.set_progress_handler(lambda: 0, 100_000)  # This lets Ctrl-C interrupt a query.
            cursor = raw.execute(text)
            columns = [column[0] for column in cursor.description or ()]
            yield Rows(columns, (list(map(_from_sqlite, columns, row)) for row in cursor))
    except sqlite3.Error as error:
        refused = re.search("authoriz|readonly|modify|one statement", str(error))
        raise _failure(str(error), refused=bool(refused)) from None


@contextmanager
def _on_postgres(database: Database, text: str) -> Iterator[Rows]:
    import psycopg

    with database.read() as connection:
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        connection.exec_driver_sql("SET LOCAL timezone = 'UTC'")
        raw = connection.connection.driver_connection
        assert isinstance(raw, psycopg.Connection)
        try:
            # A server-side cursor takes only one query, so no COMMIT can end our transaction.
            with raw.cursor("users_query") as cursor:
                cursor.execute(text.encode())
                values = (list(map(_from_postgres, row)) for row in cursor)
                yield Rows([column.name for column in cursor.description or ()], values)
        except psycopg.Error as error:
            message = error.diag.message_primary or str(error)
            refused = re.search("read-only|syntax error|multiple commands|CURSOR", message)
            raise _failure(message, refused=bool(refused)) from None


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    describing = action == sqlite3.SQLITE_PRAGMA and subject == "table_info"
    # SQLite asks this when it first sets up a table function such as json_each.
    setting_up = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    allowed = action in _READING or describing or setting_up
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _from_sqlite(column: str, value: Any) -> Any:
    """Convert times, JSON and truth values, for which SQLite has no types, as PostgreSQL would."""
    if column == "git_dirty" and value in (0, 1):
        return bool(value)
    if isinstance(value, str):
        with suppress(ValueError):
            if _STORED_TIME.fullmatch(value):
                return datetime.fromisoformat(value).replace(tzinfo=UTC)
            if column in ("labels", "parameters"):
                return json.loads(value)
    return value


def _from_postgres(value: Any) -> Any:
    """Convert sums, averages and times to the types that they have from SQLite."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and "." not in f"{value:f}" else float(value)
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def _failure(message: str, *, refused: bool) -> TrackerError:
    return TrackerError(f"the query failed: {message}" + (f" ({_READ_ONLY})" if refused else ""))
