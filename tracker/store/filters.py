"""Turns a job filter into SQL conditions."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import operators
from sqlmodel import col, select

from tracker.core import globs
from tracker.core.request import JobFilter
from tracker.core.states import State
from tracker.store import counts, references, terms
from tracker.store.database import is_sqlite
from tracker.store.live import IS_VISIBLE
from tracker.store.tables import (
    StoredJob,
)

_RECENT = 2000
_FEW = 5000
_PARAMETERS = sa.table("job_parameters", *map(sa.column, ("job_id", "name", "value")))


def on(
    connection: sa.Connection, job: type[StoredJob], wanted: JobFilter
) -> Iterator[sa.ColumnElement[bool]]:
    """Yield the filter's conditions. `job` is the model, or its alias for the `jobs` view.

    If an index finds few candidates, they are named, so that the history is not scanned. If it
    finds many, the scan at least leaves out all jobs before the first.
    """
    yield from _conditions(connection, job, wanted)
    sources = list(_candidates(connection, wanted))
    for candidates in sources:
        if len(ids := connection.scalars(candidates.limit(_FEW + 1)).all()) <= _FEW:
            yield _among(job, ids)
            return
    for candidates in sources[:1]:
        (id_,) = candidates.selected_columns
        yield col(job.id) >= connection.scalar(candidates.with_only_columns(sa.func.min(id_)))


def widening(
    connection: sa.Connection, job: type[StoredJob], wanted: JobFilter
) -> Iterator[list[sa.ColumnElement[bool]]]:
    """Yield the conditions for ever more of the newest jobs that match. The last are for all.

    A caller that wants only some of the newest stops as soon as it has found enough.
    """
    conditions = list(_conditions(connection, job, wanted))
    if sources := list(_candidates(connection, wanted)):
        last = select(sa.func.max(StoredJob.id)).correlate(None).scalar_subquery()
        yield [*conditions, col(job.id) > last - _RECENT]
    for candidates in sources:
        (id_,) = candidates.selected_columns
        ids = connection.scalars(candidates.order_by(id_.desc()).limit(_FEW)).all()
        yield [*conditions, _among(job, ids)]
        if len(ids) < _FEW:
            return
    yield conditions


def _conditions(
    connection: sa.Connection, job: type[StoredJob], wanted: JobFilter
) -> Iterator[sa.ColumnElement[bool]]:
    if job is StoredJob:
        yield IS_VISIBLE
    equal = ((job.cluster, wanted.cluster), (job.group_name, wanted.group), (job.key, wanted.key))
    yield from (col(column) == value for column, value in equal if value is not None)
    yield from (col(job.labels)[name].as_string() == value for name, value in wanted.labels.items())
    if wanted.since:
        yield _unindexed(connection, job.created_at) >= wanted.since
    if wanted.reason:
        yield col(job.reason).in_(wanted.reason)
    if wanted.name:
        yield _is_named(connection, _unindexed(connection, job.name), wanted.name)
    for name, values in wanted.parameters.items():
        own = _PARAMETERS.c
        yield sa.exists().where(own.job_id == job.id, own.name == name, own.value.in_(values))
    if wanted.sweep:
        sweeps = (references.sweeps_of(connection, reference) for reference in wanted.sweep)
        yield col(job.sweep_id).in_(sa.union(*sweeps))
    if wanted.state and (wanted.sweep or State.FINISHED in wanted.state):
        # A sweep has an index of its own. And most jobs are finished, so a scan from the newest
        # soon finds enough of those without one.
        yield col(job.state).in_(wanted.state)
    elif wanted.state:
        yield col(job.id).in_(sa.union_all(*(_ids_in(connection, state) for state in wanted.state)))


def _candidates(connection: sa.Connection, wanted: JobFilter) -> Iterator[sa.Select[int]]:
    """Yield queries that each read one index, and find at least the jobs that match."""
    if wanted.key is not None:
        return  # The key's own index finds the job.
    for name, values in wanted.parameters.items():
        yield terms.jobs_with("parameter", name, values)
    for name, value in wanted.labels.items():
        yield terms.jobs_with("label", name, [value])
    if wanted.group is not None:
        yield terms.jobs_with("group", "", [wanted.group])
    # With a plain id, SQLite would scan the table to save itself sorting by that.
    ids = sa.select(col(StoredJob.id) + 0)
    if wanted.since:
        yield ids.where(col(StoredJob.created_at) >= wanted.since)
    if wanted.name:
        yield ids.where(_is_named(connection, col(StoredJob.name), wanted.name))
    if wanted.cluster is not None:
        there = select(StoredJob.id).where(StoredJob.cluster == wanted.cluster)
        both = sa.union_all(*(there.where(counts.indexed(ended=it)) for it in (False, True)))
        yield sa.select(both.subquery().c.id + 0)


def _among(job: type[StoredJob], ids: Sequence[int]) -> sa.ColumnElement[bool]:
    """Match these jobs. The ids are written into the statement, since so many cannot be bound."""
    return col(job.id).in_(sa.bindparam(None, list(ids), sa.Integer, literal_execute=True))


def _unindexed(connection: sa.Connection, column: Any) -> sa.ColumnElement[Any]:
    """Keep SQLite from using a column's index, with which it might sort most of the history."""
    plus = operators.custom_op[Any]("+")
    return (
        sa.UnaryExpression(column, operator=plus, type_=column.type)
        if is_sqlite(connection)
        else column
    )


def _is_named(
    connection: sa.Connection, name: Any, patterns: Sequence[str]
) -> sa.ColumnElement[bool]:
    if is_sqlite(connection):
        return sa.or_(*(name.bool_op("GLOB")(globs.for_sqlite(glob)) for glob in patterns))
    return sa.or_(*(name.regexp_match(globs.for_postgres(glob)) for glob in patterns))


def _ids_in(connection: sa.Connection, state: State) -> sa.Select[int]:
    """Select the jobs in a state. Every cluster is named, because the index starts with that."""
    on_any_cluster = col(StoredJob.cluster).in_(
        list(counts.clusters(connection, ended=state.ended))
    )
    query = select(StoredJob.id).where(StoredJob.state == state).correlate(None)
    return query.where(on_any_cluster, counts.indexed(ended=state.ended))
