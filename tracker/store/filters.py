"""Turns a job filter into SQL conditions."""

from collections.abc import Iterator

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.request import JobFilter
from tracker.core.states import State
from tracker.store import counts
from tracker.store.tables import (
    StoredJob,
)


def on(
    connection: sa.Connection, job: type[StoredJob], wanted: JobFilter
) -> Iterator[sa.ColumnElement[bool]]:
    """Yield the filter's conditions. `job` is the model, or its alias for the `jobs` view."""
    equal = ((job.cluster, wanted.cluster), (job.group_name, wanted.group), (job.key, wanted.key))
    yield from (col(column) == value for column, value in equal if value is not None)
    yield from (col(job.labels)[name].as_string() == value for name, value in wanted.labels.items())
    if wanted.since:
        yield col(job.created_at) >= wanted.since
    if State.FINISHED in wanted.state:
        # Most jobs are finished, so a scan from the newest soon finds enough without an index.
        yield col(job.state).in_(wanted.state)
    elif wanted.state:
        yield col(job.id).in_(sa.union_all(*(_ids_in(connection, state) for state in wanted.state)))


def _ids_in(connection: sa.Connection, state: State) -> sa.Select[int]:
    """Select the jobs in a state. Every cluster is named, because the index starts with that."""
    on_any_cluster = col(StoredJob.cluster).in_(
        list(counts.clusters(connection, ended=state.ended))
    )
    query = select(StoredJob.id).where(StoredJob.state == state).correlate(None)
    return query.where(on_any_cluster, counts.indexed(ended=state.ended))
