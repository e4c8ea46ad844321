"""The little that a poll must know about its jobs before it queries the scheduler.

A job's row may have the digest of the scheduler's record that it agrees with. What is stored is
that digest plus the job's version, so any later write to the job makes it match no record.
"""

from array import array
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.job import JobSnapshot
from tracker.core.states import WITH_SCHEDULER
from tracker.store import bulk
from tracker.store.leases import Lease
from tracker.store.live import IDS_IN_FLIGHT, WITH_LATEST_ATTEMPT, live_on, polled_on
from tracker.store.tables import JOBS, StoredAttempt, StoredJob

DIGEST = col(StoredJob.record_digest) - StoredJob.version
_ID, _STATE = col(StoredJob.id), col(StoredJob.state)
_FROM_THE_INDEX = select(StoredJob.id, StoredJob.version, StoredJob.attempt, DIGEST)
_WITH_ATTEMPTS = _FROM_THE_INDEX.add_columns(col(StoredAttempt.realm), col(StoredAttempt.uid))
# The conditions are spelt as in the partial indexes, so that SQLite uses those.
_IS_UNUSUAL = (
    "outcome IS NULL AND (realm <> '' OR uid IS NOT NULL)",
    "verdict IS NOT NULL",
)
_UNUSUAL_IDS = sa.union_all(
    *(select(StoredAttempt.job_id).where(sa.text(c)).correlate(None) for c in _IS_UNUSUAL)
)


class PollTarget(NamedTuple):
    """One job to look for."""

    id: int
    version: int
    attempt: int
    digest: int
    realm: str
    uid: str | None

    @classmethod
    def of(cls, job: JobSnapshot) -> "PollTarget":
        """Return a target without a digest, so that the rules are applied to the job anyway."""
        return cls(job.id, job.version, job.attempt.number, 0, job.attempt.realm, job.attempt.uid)


class PollTargets:
    """The jobs to look for in one realm. They are kept in columns, since there may be a million."""

    def __init__(self) -> None:
        self._columns = [array("q") for _ in range(4)]
        self.ids, self.versions, self.attempts, self.digests = self._columns
        self.uids: set[str] = set()
        """The jobs' owners, other than our own user."""

    def extend(self, rows: Sequence[Sequence[int]]) -> None:
        """Add jobs, each of which is the first four fields of a `PollTarget`."""
        values = array("q", chain.from_iterable(rows))
        for place, column in enumerate(self._columns):
            column.extend(values[place::4])

    def leave_out(self, ids: Container[int]) -> None:
        is_kept = [job_id not in ids for job_id in self.ids]
        for column in self._columns:
            column[:] = array("q", compress(column, is_kept))


Realms = dict[str, PollTargets]


def by_realm(targets: Iterable[PollTarget], default_realm: PollTargets | None = None) -> Realms:
    """Group jobs by realm. Those of the default one are added to `default_realm`, if given."""
    realms: Realms = defaultdict(PollTargets, {"": default_realm} if default_realm else {})
    for target in targets:
        realms[target.realm].extend([target[:4]])
        realms[target.realm].uids.update(filter(None, [target.uid]))
    return dict(realms)


def of_cluster(connection: sa.Connection, cluster: str) -> Realms:
    """Return the jobs that a poll of the cluster must look for, which `polled_on` describes.

    Most are our own user's, in the default realm, and are read from an index alone.
    """
    usual = PollTargets()
    has_been_submitted = _STATE.in_(WITH_SCHEDULER)
    query = _FROM_THE_INDEX.where(live_on(cluster), has_been_submitted, ~col(StoredJob.followed))
    for rows in bulk.select(connection, query):
        usual.extend(rows)
    # These are read second, so that a job which is adopted meanwhile is never taken as usual.
    if unusual := set(connection.scalars(_UNUSUAL_IDS)):
        usual.leave_out(unusual)
    realms = by_realm(_others(connection, cluster), default_realm=usual)
    return {realm: targets for realm, targets in realms.items() if targets.ids}


def ids_on(connection: sa.Connection, cluster: str) -> list[int]:
    """Return the ids of the jobs that a poll of the cluster looks for, in order."""
    return sorted(chain.from_iterable(it.ids for it in of_cluster(connection, cluster).values()))


def note_digests(lease: Lease, digests: Sequence[tuple[JobSnapshot, int]]) -> None:
    """Store the digest of the record that each of these jobs agrees with, at its version."""
    for batch in lease.batches(digests):
        edits = (bulk.Edit((job.id,), (None,), (digest + job.version,)) for job, digest in batch)
        with lease.write() as connection:
            bulk.amend(connection, JOBS, ("record_digest",), edits)


def _others(connection: sa.Connection, cluster: str) -> Iterator[PollTarget]:
    # Without the CASE, SQLite would go through all the cluster's live jobs.
    is_polled = sa.case((polled_on(cluster), 1), else_=0) == 1
    is_meant = _ID.in_(sa.union_all(*_UNUSUAL_IDS.selects, IDS_IN_FLIGHT))
    query = _WITH_ATTEMPTS.select_from(WITH_LATEST_ATTEMPT).where(is_polled, is_meant)
    return map(PollTarget._make, connection.execute(query))
