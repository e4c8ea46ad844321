"""Counts over the whole history. They are answered from indexes, and read no ended job's row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.states import END_STATES, State
from tracker.store.tables import (
    StoredJob,
)


def indexed(*, ended: bool) -> sa.ColumnElement[bool]:
    """Return the condition that lets a query use the index of ended jobs, or that of live ones."""
    ended_at = col(StoredJob.ended_at)
    return ended_at.is_not(None) if ended else ended_at.is_(None)


def clusters(connection: sa.Connection, *, ended: bool) -> Iterator[str]:
    """Yield the names of the clusters that have ended jobs, or live ones.

    Each name is one seek in the index, whereas DISTINCT would read all of it.
    """
    first = select(sa.func.min(StoredJob.cluster)).where(indexed(ended=ended))
    name: str | None = ""
    while name := connection.scalar(first.where(col(StoredJob.cluster) > name)):
        yield name


def ended(connection: sa.Connection, cluster: str) -> Counter[State]:
    """Count a cluster's ended jobs by state."""
    query = sa.select(*_count_each_state(col(StoredJob.cluster) == cluster, indexed(ended=True)))
    return _by_state(connection.execute(query).one())


def ended_between(
    connection: sa.Connection, clusters: Sequence[str], edges: Sequence[datetime]
) -> list[Counter[State]]:
    """Count by state the jobs that ended in each period from one edge up to the next."""
    ended_at = col(StoredJob.ended_at)
    within = (ended_at >= sa.bindparam("start"), ended_at < sa.bindparam("end"))
    query = sa.select(*_count_each_state(col(StoredJob.cluster).in_(clusters), *within))
    return [
        _by_state(connection.execute(query, {"start": start, "end": end}).one())
        for start, end in pairwise(edges)
    ]


def _count_each_state(*conditions: sa.ColumnElement[bool]) -> Iterator[sa.ScalarSelect[int]]:
    """Yield a subquery for each end state. Counting ranges of an index is faster than GROUP BY."""
    for state in END_STATES:
        yield select(sa.func.count()).where(StoredJob.state == state, *conditions).scalar_subquery()


def _by_state(counts: Sequence[int]) -> Counter[State]:
    return Counter(dict(zip(END_STATES, counts, strict=True)))
