"""Reads or writes many rows with one statement of the database driver.

SQLAlchemy's `executemany` spends longer on each row than SQLite does. The columns' types still
convert the values here, but only once for a value that many rows share.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

Row = Sequence[Any]

_READ_AT_ONCE = 2000


class Edit(NamedTuple):
    """One row to update: its primary key, and its values before and after."""

    key: Row
    old: Row
    new: Row


def select(connection: sa.Connection, query: sa.Executable) -> Iterator[Sequence[Row]]:
    """Yield the rows of a query in batches, as the driver gives them. No value is converted."""
    with connection.execute(query) as result:
        while rows := result.cursor.fetchmany(_READ_AT_ONCE):
            yield rows


def select_columns(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], parameters: Mapping[str, Any]
) -> list[Row]:
    """Return the values of each column of a query. Each distinct value is converted only once."""
    with connection.execute(query, parameters) as result:
        rows, described = result.cursor.fetchall(), result.cursor.description
    columns: list[Row] = list(zip(*rows, strict=True)) or [()] * len(described)
    dialect = connection.dialect
    for place, column in enumerate(query.selected_columns):
        if convert := column.type.dialect_impl(dialect).result_processor(
            dialect, described[place][1]
        ):
            converted = {value: convert(value) for value in set(columns[place])}
            columns[place] = list(map(converted.__getitem__, columns[place]))
    return columns


def insert(
    connection: sa.Connection,
    table: sa.Table,
    names: Sequence[str],
    rows: Sequence[Row],
    *,
    if_present: Literal["fail", "replace", "add"] = "fail",
) -> None:
    """Insert rows, each of which has a value for every column in `names`.

    `if_present` says what becomes of the values of a row that has the same primary key.
    """
    if not rows:
        return
    given = zip(names, zip(*rows, strict=True), strict=True)
    # Columns that are None in every row are left out, because sqlite3 is slow to bind None.
    columns = {name: values for name, values in given if values.count(None) < len(rows)}
    quoted, marks = (f'"{name}"' for name in columns), [_placeholder(connection)] * len(columns)
    statement = f"INSERT INTO {table.name} ({', '.join(quoted)}) VALUES ({', '.join(marks)})"
    if if_present != "fail":
        keys = table.primary_key.columns.keys()
        form = (
            f'{table.name}."{{0}}" + excluded."{{0}}"' if if_present == "add" else 'excluded."{0}"'
        )
        others = (f'"{name}" = {form.format(name)}' for name in names if name not in keys)
        statement += f" ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {', '.join(others)}"
    _execute(connection, statement, table, columns.items())


def amend(
    connection: sa.Connection, table: sa.Table, names: Sequence[str], edits: Iterable[Edit]
) -> None:
    """Update only the columns that change in any row, so that no other index is rewritten.

    The rows must be locked, since a row may be given a value that it is believed to have already.
    """
    if not (edits := list(edits)):
        return
    keys, old, new = (zip(*rows, strict=True) for rows in zip(*edits, strict=True))
    changed = {name: now for name, was, now in zip(names, old, new, strict=True) if now != was}
    if not changed:
        return
    which = dict(zip(table.primary_key.columns.keys(), keys, strict=True))
    values, conditions = (
        [f'"{name}" = {_placeholder(connection)}' for name in part] for part in (changed, which)
    )
    statement = f"UPDATE {table.name} SET {', '.join(values)} WHERE {' AND '.join(conditions)}"
    _execute(connection, statement, table, [*changed.items(), *which.items()])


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
