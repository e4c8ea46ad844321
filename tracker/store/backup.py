"""Makes a consistent copy of the database while it is in use."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from tracker.core.errors import TrackerError
from tracker.store.database import Database
from tracker.store.postgres_url import PostgresUrl
from tracker.system.shell import CommandError, Shell

_LONGEST_DUMP = timedelta(hours=12)


def back_up(database: Database, target: Path) -> None:
    """Copy the database to a private file, which appears whole or not at all."""
    draft = target.with_name(f"{target.name}.partial")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        if isinstance(database.location, PostgresUrl):
            _dump_postgres(database, database.location, draft)
        else:
            _copy_sqlite(database, draft)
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


def _dump_postgres(database: Database, url: PostgresUrl, target: Path) -> None:
    with database.read() as connection:
        schema = connection.scalar(sa.select(sa.func.current_schema()))
        quoted = connection.dialect.identifier_preparer.quote_identifier(str(schema))
    # A tracker that has a schema of its own may not be allowed to read the others.
    only_ours = [] if schema == "public" else [f"--schema={quoted}"]
    with url.for_program() as login:
        options = ["--format=custom", "--no-password", *only_ours, f"--dbname={login.conninfo}"]
        run_program(["pg_dump", *options, f"--file={target}"], login.environment, "backup")


def run_program(argv: Sequence[str], environment: Mapping[str, str], purpose: str) -> None:
    """Run pg_dump or pg_restore, and raise `TrackerError` with its own words if it fails."""
    try:
        result = Shell(_LONGEST_DUMP).run(argv, env=environment)
    except CommandError as error:
        raise TrackerError(f"a {purpose} of PostgreSQL needs {argv[0]}: {error}") from None
    if result.status:
        raise TrackerError(f"the {purpose} failed: {result.complaint}")
