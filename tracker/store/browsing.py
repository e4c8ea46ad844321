"""Pages of jobs, newest first. A page starts from an id, so the last is as quick as the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tracker.core.request import Selection
from tracker.core.states import State
from tracker.core.views import Job
from tracker.store import queries, tallies
from tracker.store.database import is_sqlite
from tracker.store.tables import ATTEMPTS, JOBS


@dataclass(frozen=True, slots=True)
class Page:
    jobs: Sequence[Job]
    has_newer: bool
    has_older: bool


def page(
    connection: sa.Connection,
    wanted: Selection,
    *,
    size: int,
    search: str | None = None,
    before: int | None = None,
    after: int | None = None,
) -> Page:
    """The jobs next below the id `before`, or next above `after`; with neither, the latest."""
    matching = sa.select(JOBS.c.id).where(*_conditions(connection, wanted, search)).limit(size + 1)
    if after is not None:
        ids = connection.scalars(matching.where(JOBS.c.id > after).order_by(JOBS.c.id)).all()
        if len(ids) > size:
            return Page(queries.get(connection, ids[:size][::-1]), has_newer=True, has_older=True)
    if before is not None:
        matching = matching.where(JOBS.c.id < before)
    ids = connection.scalars(matching.order_by(JOBS.c.id.desc())).all()
    jobs = queries.get(connection, ids[:size])
    return Page(jobs, has_newer=before is not None, has_older=len(ids) > size)


def _conditions(
    connection: sa.Connection, wanted: Selection, search: str | None
) -> Iterator[sa.ColumnElement[bool]]:
    if wanted.state:
        yield sa.or_(*(_in_state(connection, state) for state in wanted.state))
    if wanted.cluster:
        yield JOBS.c.cluster == wanted.cluster
    if wanted.group:
        yield JOBS.c.group_name == wanted.group
    for name, value in wanted.labels.items():
        yield JOBS.c.labels[name].as_string() == value
    if search:
        # SQLite's LIKE ignores case as it is, and is twice as quick without lower().
        contains = JOBS.c.name.contains if is_sqlite(connection) else JOBS.c.name.icontains
        yield sa.or_(
            contains(search, autoescape=True),
            JOBS.c.key == search,
            JOBS.c.id.in_(sa.select(ATTEMPTS.c.job_id).filter_by(native_id=search)),
        )


def _in_state(connection: sa.Connection, state: State) -> sa.ColumnElement[bool]:
    """Most jobs finish, so a walk through the table soon fills a page. Others may lie far apart."""
    if state is State.FINISHED:
        return JOBS.c.state == state
    anywhere = JOBS.c.cluster.in_(list(tallies.clusters(connection, ended=state.ended)))
    listed = sa.select(JOBS.c.id).filter_by(state=state)
    return JOBS.c.id.in_(listed.where(anywhere, tallies.indexed(ended=state.ended)))
