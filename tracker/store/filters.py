"""Turns a job filter into SQL conditions."""

from collections.abc import Iterator

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core import globs
from tracker.core.request import JobFilter
from tracker.core.states import State
from tracker.store import counts, references
from tracker.store.database import is_sqlite
from tracker.store.tables import (
    StoredJob,
)

_PARAMETERS = sa.table("job_parameters", *map(sa.column, ("job_id", "name", "value")))


def on(
    connection: sa.Connection, job: type[StoredJob], wanted: JobFilter
) -> Iterator[sa.ColumnElement[bool]]:
    """Yield the filter's conditions. `job` is the model, or its alias for the `jobs` view."""
    equal = ((job.cluster, wanted.cluster), (job.group_name, wanted.group), (job.key, wanted.key))
    yield from (col(column) == value for column, value in equal if value is not None)
    yield from (col(job.labels)[name].as_string() == value for name, value in wanted.labels.items())
    if wanted.since:
        yield col(job.created_at) >= wanted.since
    if wanted.reason:
        yield col(job.reason).in_(wanted.reason)
    if wanted.name:
        yield sa.or_(*(_is_named(connection, job, glob) for glob in wanted.name))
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


def _is_named(connection: sa.Connection, job: type[StoredJob], glob: str) -> sa.ColumnElement[bool]:
    if is_sqlite(connection):
        return col(job.name).bool_op("GLOB")(globs.for_sqlite(glob))
    return col(job.name).regexp_match(globs.for_postgres(glob))


def _ids_in(connection: sa.Connection, state: State) -> sa.Select[int]:
    """Select the jobs in a state. Every cluster is named, because the index starts with that."""
    on_any_cluster = col(StoredJob.cluster).in_(
        list(counts.clusters(connection, ended=state.ended))
    )
    query = select(StoredJob.id).where(StoredJob.state == state).correlate(None)
    return query.where(on_any_cluster, counts.indexed(ended=state.ended))
