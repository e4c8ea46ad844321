"""Pages of jobs for the status page, newest first.

A page starts from an id and not from an offset, so the last page is as quick as the first.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.errors import InputError, JobNotFoundError
from tracker.core.public import Job
from tracker.core.request import JobFilter
from tracker.core.states import END_STATES
from tracker.store import counts, filters, queries, references, sweep_counts
from tracker.store.columns import Id
from tracker.store.database import is_sqlite
from tracker.store.sweep_counts import SweepCounts
from tracker.store.tables import StoredJob

_ID = col(StoredJob.id)


@dataclass(frozen=True, slots=True, kw_only=True)
class Criteria:
    """These criteria say which jobs are listed. They add to those that `tracker list` has."""

    filter: JobFilter = field(default_factory=JobFilter)
    search: str | None = None
    exit_code: int | None = None
    ended_since: datetime | None = None
    is_folded: bool = False
    """If this is true, each sweep has one row, and a row's id is that of its sweep."""


@dataclass(frozen=True, slots=True)
class Page:
    ids: Sequence[int] = ()
    """These are the ids of the rows, highest first."""
    has_newer: bool = False
    has_older: bool = False
    found_by_id: int | None = None
    """This job's id is what was searched for, so it comes before the other rows."""

    @property
    def rows(self) -> list[int]:
        return [*filter(None, [self.found_by_id]), *self.ids]


class JobName(NamedTuple):
    id: int
    sweep_id: int
    name: str
    array_index: int | None


def page(
    connection: sa.Connection,
    criteria: Criteria,
    *,
    size: int,
    before: int | None = None,
    after: int | None = None,
) -> Page:
    """Find the rows just below the id `before`, or just above `after`, or else the latest."""
    id_ = sa.type_coerce(StoredJob.sweep_id if criteria.is_folded else StoredJob.id, Id)
    matching = sa.select(id_).where(*_conditions(connection, criteria)).limit(size + 1)
    matching = matching.distinct() if criteria.is_folded else matching
    found_by_id: int | None = None
    if search := criteria.search:
        if (number := references.as_lone_id(search.removeprefix("#"))) is not None:
            found_by_id = connection.scalar(matching.where(id_ == number))
            matching = matching.where(id_ != number)
        matching = matching.where(_matches_search(connection, search))
    if after is not None:
        ids = connection.scalars(matching.where(id_ > after).order_by(id_)).all()
        if len(ids) > size:
            return Page(ids[:size][::-1], has_newer=True, has_older=True)
    if before is not None:
        ids = connection.scalars(matching.where(id_ < before).order_by(id_.desc())).all()
        has_newer = found_by_id or connection.scalar(matching.where(id_ >= before).limit(1))
        return Page(ids[:size], has_newer=bool(has_newer), has_older=len(ids) > size)
    ids = connection.scalars(matching.order_by(id_.desc())).all()
    return Page(ids[:size], has_older=len(ids) > size, found_by_id=found_by_id)


def rows(
    connection: sa.Connection, criteria: Criteria, ids: Sequence[int]
) -> dict[int, Job | SweepCounts]:
    """Load those of these rows that still exist, in the order given, by their ids."""
    found: dict[int, Job | SweepCounts]
    if criteria.is_folded:
        conditions = (col(StoredJob.sweep_id).in_(ids), *_conditions(connection, criteria))
        found = {row.sweep_id: row for row in sweep_counts.folded(connection, *conditions)}
    else:
        existing = connection.scalars(select(_ID).where(_ID.in_(ids))).all()
        found = {job.id: job for job in queries.get(connection, existing)}
    return {id_: found[id_] for id_ in ids if id_ in found}


def names(connection: sa.Connection, ids: Sequence[int]) -> dict[int, JobName]:
    """Return the names of those of these jobs that exist."""
    query = select(StoredJob.id, StoredJob.sweep_id, StoredJob.name, StoredJob.array_index)
    found = (row for some in chunks(ids) for row in connection.execute(query.where(_ID.in_(some))))
    return {row.id: JobName._make(row) for row in found}


def _conditions(connection: sa.Connection, criteria: Criteria) -> Iterator[sa.ColumnElement[bool]]:
    wanted = criteria.filter
    if criteria.ended_since:  # The index of ended jobs finds these, and also judges their states.
        ended = select(_ID).where(
            col(StoredJob.cluster).in_(list(counts.clusters(connection, ended=True))),
            col(StoredJob.state).in_(wanted.state or END_STATES),
            col(StoredJob.ended_at) >= criteria.ended_since,
        )
        yield _ID.in_(ended.correlate(None))
        wanted = wanted.model_copy(update={"state": ()})
    if criteria.exit_code is not None:
        yield col(StoredJob.exit_code) == criteria.exit_code
    yield from filters.on(connection, StoredJob, wanted)


def _matches_search(connection: sa.Connection, search: str) -> sa.ColumnElement[bool]:
    """Match a part of `NAME[INDEX]`, a whole key or native id, and what a command would find."""
    name: sa.ColumnElement[str] = sa.type_coerce(StoredJob.name, sa.String())
    if "[" in search or "]" in search:
        name += sa.func.coalesce("[" + sa.cast(StoredJob.array_index, sa.String()) + "]", "")
    # SQLite's LIKE ignores case already, and is twice as quick without lower().
    contains = name.contains if is_sqlite(connection) else name.icontains
    matches = [
        contains(search, autoescape=True),
        col(StoredJob.key) == search,
        references.ever_had_native_id(connection, search),
    ]
    with suppress(InputError, JobNotFoundError):
        matches.append(references.named_by(connection, search))
    return sa.or_(*matches)
