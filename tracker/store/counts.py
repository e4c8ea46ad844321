"""Counts over all of the history. They are answered from indexes, and read no ended job's row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise

import sqlalchemy as sa

from tracker.core.states import State
from tracker.store.tables import JOBS

_ENDS = [state for state in State if state.ended]


def indexed(*, ended: bool) -> sa.ColumnElement[bool]:
    """What a query must say to be served by the index of ended jobs, or by that of live ones."""
    return JOBS.c.ended_at.is_not(None) if ended else JOBS.c.ended_at.is_(None)


def clusters(connection: sa.Connection, *, ended: bool) -> Iterator[str]:
    """Those with such jobs. It hops from name to name in an index, which DISTINCT would read."""
    following = sa.select(sa.func.min(JOBS.c.cluster)).where(indexed(ended=ended))
    name = ""
    while name := connection.scalar(following.where(JOBS.c.cluster > name)):
        yield name


def ended(connection: sa.Connection, cluster: str) -> Counter[State]:
    query = sa.select(*_counts(JOBS.c.cluster == cluster, indexed(ended=True)))
    return _by_state(connection.execute(query).one())


def ended_between(
    connection: sa.Connection, clusters: Sequence[str], edges: Sequence[datetime]
) -> list[Counter[State]]:
    """For each stretch from one edge up to the next."""
    within = (JOBS.c.ended_at >= sa.bindparam("start"), JOBS.c.ended_at < sa.bindparam("end"))
    query = sa.select(*_counts(JOBS.c.cluster.in_(clusters), *within))
    return [
        _by_state(connection.execute(query, {"start": start, "end": end}).one())
        for start, end in pairwise(edges)
    ]


def _counts(*conditions: sa.ColumnElement[bool]) -> Iterator[sa.ScalarSelect[int]]:
    """One for each end: a range of the index is counted faster than it is grouped."""
    for state in _ENDS:
        yield sa.select(sa.func.count()).where(JOBS.c.state == state, *conditions).scalar_subquery()


def _by_state(counts: Sequence[int]) -> Counter[State]:
    return Counter(dict(zip(_ENDS, counts, strict=True)))
