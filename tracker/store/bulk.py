"""Writes many rows with one statement of the database driver.

SQLAlchemy's `executemany` spends longer on each row than SQLite does. The columns' types still
convert the values here, but only once for a value that many rows share.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import ne
from typing import Any, NamedTuple

import sqlalchemy as sa

Row = Sequence[Any]


class Edit(NamedTuple):
    """One row to update: its primary key, and its values before and after."""

    key: Row
    old: Row
    new: Row


def insert(
    connection: sa.Connection,
    table: sa.Table,
    names: Sequence[str],
    rows: Sequence[Row],
    *,
    replacing: bool = False,
) -> None:
    """Insert rows, each of which has a value for every column in `names`.

    With `replacing`, a row takes the place of any that has the same primary key.
    """
    if not rows:
        return
    given = zip(names, zip(*rows, strict=True), strict=True)
    # Columns that are None in every row are left out, because sqlite3 is slow to bind None.
    columns = {name: values for name, values in given if values.count(None) < len(rows)}
    quoted, marks = (f'"{name}"' for name in columns), [_placeholder(connection)] * len(columns)
    statement = f"INSERT INTO {table.name} ({', '.join(quoted)}) VALUES ({', '.join(marks)})"
    if replacing:
        keys = table.primary_key.columns.keys()
        others = (f'"{name}" = excluded."{name}"' for name in names if name not in keys)
        statement += f" ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {', '.join(others)}"
    _execute(connection, statement, table, columns.items())


def amend(
    connection: sa.Connection, table: sa.Table, names: Sequence[str], edits: Iterable[Edit]
) -> None:
    """Update only the columns that have changed, so that no other column's index is rewritten."""
    by_changed_columns: dict[tuple[bool, ...], list[Row]] = defaultdict(list)
    for key, old, new in edits:
        differing = tuple(map(ne, old, new))
        by_changed_columns[differing].append((*compress(new, differing), *key))
    for differing, rows in by_changed_columns.items():
        if any(differing):
            _update(connection, table, list(compress(names, differing)), rows)


def _update(
    connection: sa.Connection, table: sa.Table, names: Sequence[str], rows: Sequence[Row]
) -> None:
    """Update rows. Each has the values for the columns in `names`, followed by its primary key."""
    keys = table.primary_key.columns.keys()
    values, which = (
        [f'"{n}" = {_placeholder(connection)}' for n in part] for part in (names, keys)
    )
    statement = f"UPDATE {table.name} SET {', '.join(values)} WHERE {' AND '.join(which)}"
    _execute(
        connection, statement, table, zip((*names, *keys), zip(*rows, strict=True), strict=True)
    )


def _placeholder(connection: sa.Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"


def _execute(
    connection: sa.Connection, statement: str, table: sa.Table, columns: Iterable[tuple[str, Row]]
) -> None:
    stored = (_as_stored(connection.dialect, table.c[name], values) for name, values in columns)
    connection.exec_driver_sql(statement, list(zip(*stored, strict=True)))


def _as_stored(dialect: sa.Dialect, column: sa.Column[Any], values: Row) -> Iterable[Any]:
    """Convert one column's values to what the driver takes."""
    convert = column.type.dialect_impl(dialect).bind_processor(dialect)
    if convert is None:
        return values
    identities = list(map(id, values))  # Some values cannot be hashed, so their ids are used.
    distinct = dict(zip(identities, values, strict=True))
    stored = {identity: convert(value) for identity, value in distinct.items()}
    return map(stored.__getitem__, identities)
