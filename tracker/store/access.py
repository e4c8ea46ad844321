"""Finds out for `tracker doctor` whether the database can be used safely and fully."""

from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from tracker.store import sqlite_location
from tracker.store.database import Database
from tracker.store.tables import Table
from tracker.system.files import describe

_ROLE = sa.text("""
    SELECT current_user, current_schema(), current_setting('search_path'),
        has_schema_privilege(current_schema(), 'CREATE'),
        current_setting('transaction_read_only') = 'on'
""")
_NOT_WRITABLE = sa.text("""
    SELECT name FROM unnest(CAST(:tables AS text[])) AS name,
        unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
    WHERE NOT has_table_privilege(to_regclass(name), privilege)
""")


class Obstacle(NamedTuple):
    """Something that keeps the tracker from using the database as it should."""

    problem: str
    fix: str
    is_fatal: bool = True


def obstacle(database: Database, *, needs_migration: bool) -> Obstacle | None:
    if database.path:
        found = _unsafe_wal(database, database.path)
    else:
        found = _missing_privilege(database, needs_migration=needs_migration)
    if needs_migration or (found and found.is_fatal):
        return found
    return _unreadable_journal(database) or found


def _unreadable_journal(database: Database) -> Obstacle | None:
    try:
        with database.read() as connection:
            if database.journal:
                database.journal.is_ahead_of_database(connection)
    except OSError as error:
        return Obstacle(
            f"no job can change, since its journal cannot be examined: {describe(error)}",
            "fix that file, or move it away; only a restore needs what is in it",
        )
    return None


def _unsafe_wal(database: Database, path: Path) -> Obstacle | None:
    with database.read() as connection:
        uses_wal = connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
    if uses_wal and sqlite_location.network_file_system(path):
        return Obstacle(
            "it still uses WAL, which is unsafe on a network file system",
            "stop the daemon and `tracker serve`; the next command then turns WAL off",
            is_fatal=False,
        )
    return None


def _missing_privilege(database: Database, *, needs_migration: bool) -> Obstacle | None:
    with database.read() as connection:
        role, schema, search_path, may_create, is_read_only = connection.execute(_ROLE).one()
        table = connection.scalar(_NOT_WRITABLE, {"tables": list(Table.metadata.tables)})
        quote = connection.dialect.identifier_preparer.quote
    if is_read_only:
        return Obstacle(
            "it is read-only, as a standby is",
            "name the primary server; with several hosts, add ?target_session_attrs=read-write",
        )
    if schema is None:
        return Obstacle(
            f"the role {role} cannot create tables, as it may use no schema in {search_path}",
            f"as the database's owner, run CREATE SCHEMA name AUTHORIZATION {quote(role)} with a "
            "name from that search_path",
        )
    if table:
        return Obstacle(
            f"the role {role} cannot write to the table {table}",
            "connect as the role that owns the tracker's tables",
        )
    if not may_create:
        return Obstacle(
            f"the role {role} cannot create tables in the schema {schema}",
            f"as the schema's owner, run GRANT CREATE ON SCHEMA {quote(schema)} TO {quote(role)}",
            is_fatal=needs_migration,
        )
    return None
