"""A selection of jobs, as conditions on their table or on their view."""

from collections.abc import Iterator

import sqlalchemy as sa

from tracker.core.request import JobFilter
from tracker.core.states import State
from tracker.store import counts
from tracker.store.tables import JOBS


def on(
    connection: sa.Connection, jobs: sa.TableClause, wanted: JobFilter
) -> Iterator[sa.ColumnElement[bool]]:
    equal = {"cluster": wanted.cluster, "group_name": wanted.group, "key": wanted.key}
    yield from (jobs.c[name] == value for name, value in equal.items() if value is not None)
    yield from (jobs.c.labels[name].as_string() == value for name, value in wanted.labels.items())
    if wanted.since:
        yield jobs.c.created_at >= wanted.since
    if State.FINISHED in wanted.state:  # Most jobs are, so a walk through them soon finds enough.
        yield jobs.c.state.in_(wanted.state)
    elif wanted.state:
        yield jobs.c.id.in_(sa.union_all(*(_ids_in(connection, state) for state in wanted.state)))


def _ids_in(connection: sa.Connection, state: State) -> sa.Select[int]:
    """By an index, whose first column is the cluster."""
    anywhere = JOBS.c.cluster.in_(list(counts.clusters(connection, ended=state.ended)))
    query = sa.select(JOBS.c.id).filter_by(state=state).correlate(None)
    return query.where(anywhere, counts.indexed(ended=state.ended))
