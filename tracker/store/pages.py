"""Pages of jobs for the status page, newest first.

A page starts from an id and not from an offset, so the last page is as quick as the first.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.store import filters, queries
from tracker.store.database import is_sqlite
from tracker.store.tables import (
    StoredAttempt,
    StoredJob,
)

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
    """Return the jobs just below the id `before`, or just above `after`, or else the latest."""
    id_ = col(StoredJob.id)
    matching = select(id_).where(*filters.on(connection, StoredJob, wanted)).limit(size + 1)
    if search:
        matching = matching.where(_matches_search(connection, search))
    if after is not None:
        ids = connection.scalars(matching.where(id_ > after).order_by(id_)).all()
        if len(ids) > size:
            return Page(queries.get(connection, ids[:size][::-1]), has_newer=True, has_older=True)
    if before is not None:
        matching = matching.where(id_ < before)
    ids = connection.scalars(matching.order_by(id_.desc())).all()
    jobs = queries.get(connection, ids[:size])
    return Page(jobs, has_newer=before is not None, has_older=len(ids) > size)


def _matches_search(connection: sa.Connection, search: str) -> sa.ColumnElement[bool]:
    """Match a part of the name, a task written as `name[3]`, a whole key or a whole native id."""
    name, task = col(StoredJob.name), _TASK.fullmatch(search)
    # SQLite's LIKE ignores case already, and is twice as quick without lower().
    contains = name.contains if is_sqlite(connection) else name.icontains
    with_native_id = select(StoredAttempt.job_id).where(StoredAttempt.native_id == search)
    return sa.or_(
        contains(search, autoescape=True),
        (name == task[1]) & (col(StoredJob.array_index) == int(task[2])) if task else sa.false(),
        col(StoredJob.key) == search,
        col(StoredJob.id).in_(with_native_id),
    )
