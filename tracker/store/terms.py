"""An index of the jobs' labels, parameters and groups, which works alike on both databases.

A term is a digest of one name and value. The index only finds candidates, and a filter's own
conditions then judge them. So two terms may collide, and no value is kept here as text.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.store import bulk
from tracker.store.tables import TERMS, StoredJob, StoredTerm

Kind = Literal["label", "parameter", "group"]


class Indexed(NamedTuple):
    """What the index takes from one job."""

    id: int
    labels: Mapping[str, str]
    parameters: Mapping[str, str] | None
    group_name: str | None


def jobs_with(kind: Kind, name: str, values: Iterable[str]) -> sa.Select[int]:
    """Select the jobs that may have one of these values. A group has no name."""
    wanted = [_term(kind, name, value) for value in values]
    return select(StoredTerm.job_id).where(col(StoredTerm.term).in_(wanted))


def add(connection: sa.Connection, jobs: Iterable[Indexed]) -> None:
    bulk.insert(connection, TERMS, ("term", "job_id"), _rows(jobs))


def remove(connection: sa.Connection, ids: Sequence[int]) -> None:
    """Take these jobs out of the index. Call it before they are deleted, or get other labels."""
    is_it = (TERMS.c.term == sa.bindparam("its_term")) & (TERMS.c.job_id == sa.bindparam("job"))
    if rows := [{"its_term": term, "job": job} for term, job in _rows(stored(connection, ids))]:
        connection.execute(TERMS.delete().where(is_it), rows)


def stored(connection: sa.Connection, ids: Sequence[int]) -> Iterator[Indexed]:
    """Yield what the index takes from each of these jobs."""
    query = select(StoredJob.id, StoredJob.labels, StoredJob.parameters, StoredJob.group_name)
    for some in chunks(ids):
        yield from map(Indexed._make, connection.execute(query.where(col(StoredJob.id).in_(some))))


def _rows(jobs: Iterable[Indexed]) -> list[tuple[int, int]]:
    return sorted({(term, job.id) for job in jobs for term in _terms_of(job)})


def _terms_of(job: Indexed) -> Iterator[int]:
    for name, value in job.labels.items():
        yield _term("label", name, value)
    for name, value in (job.parameters or {}).items():
        yield _term("parameter", name, value)
    if job.group_name is not None:
        yield _term("group", "", job.group_name)


@lru_cache(maxsize=4096)
def _term(kind: Kind, name: str, value: str) -> int:
    """Return a term. It is stored, so it must come out the same in every release."""
    digest = blake2b(ascii((kind, name, value)).encode(), digest_size=6).digest()
    return int.from_bytes(digest, signed=True)
