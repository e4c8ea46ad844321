"""Makes a consistent copy of the database while it is in use."""

import os
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from tracker.core.errors import TrackerError
from tracker.store.database import Database
from tracker.system.shell import CommandError, Shell

_LONGEST_DUMP = timedelta(hours=12)


def back_up(database: Database, target: Path) -> None:
    """Copy the database to a private file, which appears whole or not at all."""
    draft = target.with_name(f"{target.name}.partial")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        (_copy_sqlite if database.path else _dump_postgres)(database, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_sqlite(database: Database, target: Path) -> None:
    with (
        database.explaining(),
        database.raw_sqlite() as source,
        closing(sqlite3.connect(target)) as copy,
    ):
        source.backup(copy)


def _dump_postgres(database: Database, target: Path) -> None:
    url = database.engine.url
    password = url.password or url.query.get("password")
    query = {name: value for name, value in url.query.items() if name != "password"}
    bare = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database, query)
    command = [
        "pg_dump",
        "--format=custom",
        "--no-password",
        f"--file={target}",
        f"--dbname={bare}",
    ]
    environment = os.environ | ({"PGPASSWORD": str(password)} if password else {})
    try:
        result = Shell(_LONGEST_DUMP).run(command, env=environment)
    except CommandError as error:
        raise TrackerError(f"a backup of PostgreSQL needs pg_dump: {error}") from None
    if result.status:
        raise TrackerError(f"the backup failed: {result.complaint}")
