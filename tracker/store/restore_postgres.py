"""Replaces the tracker's rows in PostgreSQL with those in an archive of pg_dump's.

pg_restore only unpacks the archive, and the rows are loaded here, in one transaction. So the
archive may come from another schema or role, and other programs' tables are left alone.
"""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import IO, NamedTuple

import sqlalchemy as sa

from tracker.core.errors import InputError
from tracker.store import ids, schema
from tracker.store.backup import run_program
from tracker.store.database import Database, DatabaseError, lock_inserts
from tracker.store.tables import JOBS, Table

SIGNATURE = b"PGDMP"

_NAME = r'"(?:[^"]|"")+"|[^".\s]+'
_COPY = re.compile(rf"COPY ({_NAME})\.({_NAME}) (\(.*\)) FROM stdin;\n")
_LAST_ID = re.compile(rf"SELECT pg_catalog\.setval\('({_NAME})\.(\w+)_id_seq', (\d+), true\);\n")
_END_OF_ROWS = b"\\.\n"
_VIEWS = "ci_jobs, usage, provenance, job_parameters, jobs, history, attempts, effects"


class _Rows(NamedTuple):
    """Where one table's rows are in the unpacked archive."""

    columns: str
    offset: int


@dataclass(frozen=True, slots=True)
class Archive:
    """The tracker's part of an unpacked archive."""

    file: IO[bytes]
    tables: dict[str, _Rows]
    last_ids: dict[str, int]

    @property
    def revision(self) -> str | None:
        """Return the schema revision, or None if the archive is not of a tracker's database."""
        if not {"alembic_version", JOBS.name} <= self.tables.keys():
            return None
        return b"".join(self.rows("alembic_version")).decode(errors="replace").strip() or None

    def rows(self, table: str) -> Iterator[bytes]:
        self.file.seek(self.tables[table].offset)
        return takewhile(lambda line: line != _END_OF_ROWS, self.file)


@contextmanager
def unpacked(database: Database, backup: Path, directory: Path) -> Iterator[Archive]:
    """Unpack a backup into a temporary file in the directory."""
    with database.read() as connection:
        own_schema = str(connection.scalar(sa.select(sa.func.current_schema())))
    with tempfile.NamedTemporaryFile(dir=directory, prefix="tracker.db.restoring-") as file:
        argv = ["pg_restore", "--data-only", f"--file={file.name}", str(backup.absolute())]
        run_program(argv, os.environ, "restore")
        archives = _index(file)
        ours = {name: it for name, it in archives.items() if JOBS.name in it.tables}
        if len(ours) > 1 and own_schema not in ours:
            raise InputError(
                f"{backup} has trackers in the schemas {', '.join(ours)}, and none in {own_schema}"
            )
        yield ours.get(own_schema) or next(iter(ours.values()), Archive(file, {}, {}))


def load(database: Database, archive: Archive) -> None:
    """Give the database the archive's schema revision and rows, or leave it as it is."""
    with database.write(patient=True) as connection:
        lock_inserts(connection)
        # Every other table refers to the jobs, or to nothing.
        tables = [name for name in archive.tables if name.startswith("tracker_")]
        tables.sort(key=lambda name: name != JOBS.name)
        present = set(sa.inspect(connection).get_table_names())
        if present >= set(tables) and schema.current_revision(connection) == archive.revision:
            connection.exec_driver_sql(f"TRUNCATE {', '.join(tables)} RESTART IDENTITY")
        else:
            connection.exec_driver_sql(f"DROP VIEW IF EXISTS {_VIEWS}")
            names = ", ".join(["alembic_version", *Table.metadata.tables])
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {names}")
            schema.apply_revisions(connection, str(archive.revision))
        for table in tables:
            _copy(connection, archive, table)
        ids.skip_to(connection, {t: id_ for t, id_ in archive.last_ids.items() if t in ids.TABLES})
        connection.exec_driver_sql(f"ANALYZE {', '.join(tables)}")


def _index(file: IO[bytes]) -> dict[str, Archive]:
    """Find the tables and the counters of each schema in pg_restore's script."""
    archives: dict[str, Archive] = defaultdict(lambda: Archive(file, {}, {}))
    for line in file:
        text = line.decode(errors="replace")
        if match := _COPY.fullmatch(text):
            archives[match[1].strip('"')].tables[match[2]] = _Rows(match[3], file.tell())
            while file.readline() not in (_END_OF_ROWS, b""):
                pass
        elif match := _LAST_ID.fullmatch(text):
            archives[match[1].strip('"')].last_ids[match[2]] = int(match[3])
    return archives


def _copy(connection: sa.Connection, archive: Archive, table: str) -> None:
    import psycopg

    raw = connection.connection.driver_connection
    assert isinstance(raw, psycopg.Connection)
    statement = f"COPY {table} {archive.tables[table].columns} FROM STDIN"
    try:
        with raw.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            for row in archive.rows(table):
                copy.write(row)
    except psycopg.Error as error:
        cause = error.diag.message_primary or "the connection was lost"
        raise DatabaseError(f"the restore was undone, since {table} failed: {cause}") from None
