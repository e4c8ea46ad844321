"""Pages of jobs, newest first. A page starts from an id, so the last is as quick as the first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.store import filters, queries
from tracker.store.database import is_sqlite
from tracker.store.tables import ATTEMPTS, JOBS

_TASK = re.compile(r"(.+)\[(\d{1,9})\]", re.ASCII)


@dataclass(frozen=True, slots=True)
class Page:
    jobs: Sequence[Job]
    has_newer: bool
    has_older: bool


def page(
    connection: sa.Connection,
    wanted: JobFilter,
    *,
    size: int,
    search: str | None = None,
    before: int | None = None,
    after: int | None = None,
) -> Page:
    """The jobs next below the id `before`, or next above `after`; with neither, the latest."""
    matching = sa.select(JOBS.c.id).where(*filters.on(connection, JOBS, wanted)).limit(size + 1)
    if search:
        matching = matching.where(_found_by(connection, search))
    if after is not None:
        ids = connection.scalars(matching.where(JOBS.c.id > after).order_by(JOBS.c.id)).all()
        if len(ids) > size:
            return Page(queries.get(connection, ids[:size][::-1]), has_newer=True, has_older=True)
    if before is not None:
        matching = matching.where(JOBS.c.id < before)
    ids = connection.scalars(matching.order_by(JOBS.c.id.desc())).all()
    jobs = queries.get(connection, ids[:size])
    return Page(jobs, has_newer=before is not None, has_older=len(ids) > size)


def _found_by(connection: sa.Connection, search: str) -> sa.ColumnElement[bool]:
    # SQLite's LIKE ignores case as it is, and is twice as quick without lower().
    contains = JOBS.c.name.contains if is_sqlite(connection) else JOBS.c.name.icontains
    task = _TASK.fullmatch(search)
    return sa.or_(
        contains(search, autoescape=True),
        (JOBS.c.name == task[1]) & (JOBS.c.array_index == int(task[2])) if task else sa.false(),
        JOBS.c.key == search,
        JOBS.c.id.in_(sa.select(ATTEMPTS.c.job_id).filter_by(native_id=search)),
    )
