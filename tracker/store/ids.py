"""Reads and moves the counters from which jobs, transitions and effects get their ids."""

from collections.abc import Mapping

import sqlalchemy as sa

from tracker.store.database import is_sqlite
from tracker.store.tables import HISTORY, JOBS, OUTBOX

TABLES = (JOBS.name, HISTORY.name, OUTBOX.name)
_SQLITE = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def last(connection: sa.Connection) -> dict[str, int]:
    """Return the last id that each table has given out, even if its row has been deleted."""
    return {table: _last(connection, table) for table in TABLES}


def reserve(connection: sa.Connection, count: int) -> int:
    """Set aside consecutive ids for jobs, and return the first. Call `lock_inserts` before."""
    if is_sqlite(connection) or not count:
        first = _last(connection, JOBS.name) + 1
        skip_to(connection, {JOBS.name: first + count - 1})
        return first
    # Unlike `setval`, this needs no more rights than an ordinary insert.
    taken = sa.select(sa.func.min(sa.func.nextval(_sequence(JOBS.name))))
    return int(connection.scalar(taken.select_from(sa.func.generate_series(1, count))))


def skip_to(connection: sa.Connection, used: Mapping[str, int]) -> None:
    """Make sure that each table's next id is higher than the one given for it."""
    for table, id_ in used.items():
        if id_ <= _last(connection, table):
            continue
        if is_sqlite(connection):
            connection.execute(_SQLITE.delete().where(_SQLITE.c.name == table))
            connection.execute(_SQLITE.insert().values(name=table, seq=id_))
        else:
            connection.execute(sa.select(sa.func.setval(_sequence(table), id_)))


def _last(connection: sa.Connection, table: str) -> int:
    if is_sqlite(connection):
        return connection.scalar(sa.select(_SQLITE.c.seq).where(_SQLITE.c.name == table)) or 0
    return connection.scalar(sa.select(sa.func.pg_sequence_last_value(_sequence(table)))) or 0


def _sequence(table: str) -> sa.ColumnElement[str]:
    return sa.func.pg_get_serial_sequence(table, "id")
