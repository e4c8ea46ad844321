"""Pages of jobs, newest first. A page starts from an id, so the last is as quick as the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tracker.core.request import Selection
from tracker.core.views import Job
from tracker.store import queries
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
    matching = sa.select(JOBS.c.id).where(*_conditions(wanted, search)).limit(size + 1)
    if after is not None:
        ids = connection.scalars(matching.where(JOBS.c.id > after).order_by(JOBS.c.id)).all()
        if len(ids) > size:
            return Page(queries.get(connection, ids[:size][::-1]), has_newer=True, has_older=True)
    if before is not None:
        matching = matching.where(JOBS.c.id < before)
    ids = connection.scalars(matching.order_by(JOBS.c.id.desc())).all()
    jobs = queries.get(connection, ids[:size])
    return Page(jobs, has_newer=before is not None, has_older=len(ids) > size)


def _conditions(wanted: Selection, search: str | None) -> Iterator[sa.ColumnElement[bool]]:
    if wanted.state:
        yield JOBS.c.state.in_(wanted.state)
        if not any(state.ended for state in wanted.state):
            yield JOBS.c.ended_at.is_(None)  # It follows, but the index of live jobs needs it said.
    if wanted.cluster:
        yield JOBS.c.cluster == wanted.cluster
    if wanted.group:
        yield JOBS.c.group_name == wanted.group
    for name, value in wanted.labels.items():
        yield JOBS.c.labels[name].as_string() == value
    if search:
        yield sa.or_(
            JOBS.c.name.icontains(search, autoescape=True),
            JOBS.c.key == search,
            JOBS.c.id.in_(sa.select(ATTEMPTS.c.job_id).filter_by(native_id=search)),
        )
