"""Stores one submission, whole or not at all, without keeping other writers waiting for long.

A small one takes one transaction. A large one takes a lease and a range of ids, and is written in
many, while its jobs are hidden. The last of them shows the jobs and puts them in the journal. If
the process dies before that, the next holder of the lease deletes them.
"""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from itertools import islice

import sqlalchemy as sa
from sqlmodel import col

from tracker.core.errors import TrackerError
from tracker.core.sizes import room_of_job
from tracker.store import ids, journal, leases, new_jobs, provenance, terms
from tracker.store.database import Database, lock_inserts
from tracker.store.leases import Holder, Lease, LeaseLostError
from tracker.store.new_jobs import Added, KeyBeingStoredError, NewJob, SortedOut
from tracker.store.prepared_jobs import PreparedJobs
from tracker.store.tables import JOBS, StoredIncompleteSubmission, StoredJob
from tracker.system.processes import Process

MOST_AT_ONCE = 2000
"""A submission is small if it has no more jobs and dependencies than this, and little text."""
_MOST_TEXT_AT_ONCE = 16 * 2**20
_RETRY_SECONDS = 0.1


def add(database: Database, source: str, new: PreparedJobs, now: datetime) -> Added:
    """Store the jobs whose keys are not known yet, and wake the workers that will take them on.

    Raise `InputError` if a key already belongs to a different job.
    """
    size = new.size
    if size.jobs + size.dependencies <= MOST_AT_ONCE and size.text <= _MOST_TEXT_AT_ONCE:
        with suppress(KeyBeingStoredError), database.write() as connection:
            added = new_jobs.insert(connection, source, list(new), now, together=True)
            if added.created:
                new_jobs.wake_workers(connection, new.kinds)
            return added
    with _turn_to_store(database, now) as lease:
        _delete_incomplete(lease)
        try:
            return _InParts(lease, source, new, now).store()
        except LeaseLostError:
            raise TrackerError(
                f"nothing was stored, because this process stood still for {leases.TERM_SECONDS} "
                "seconds; submit the jobs again"
            ) from None
        finally:
            with suppress(TrackerError):  # The next holder of the lease can do it instead.
                _delete_incomplete(lease)


def delete_abandoned(database: Database, now: datetime, *, seconds: float = math.inf) -> None:
    """Delete the hidden jobs of a process that died while storing them, for up to `seconds`."""
    with database.read() as connection:
        if not new_jobs.incomplete_ids(connection) or leases.STORING in leases.holders(connection):
            return
    holder = Holder.new("command", Process.of(os.getpid()), now)
    if lease := leases.take(database, leases.STORING, holder):
        try:
            _delete_incomplete(lease, time.monotonic() + seconds)
        finally:
            leases.give_back(database, holder)


def delete_some_incomplete(connection: sa.Connection) -> bool:
    """Delete a batch of the hidden jobs, and return whether any may be left."""
    lock_inserts(connection)  # No other submission may be looking at their keys just now.
    if not (hidden := new_jobs.incomplete_ids(connection)):
        return False
    job_id = col(StoredJob.id)
    query = sa.select(job_id).where(job_id.between(hidden[0], hidden[-1])).order_by(job_id)
    if some := connection.scalars(query.limit(MOST_AT_ONCE)).all():
        terms.remove(connection, some)
        connection.execute(sa.delete(StoredJob).where(job_id.between(some[0], some[-1])))
    else:
        connection.execute(sa.delete(StoredIncompleteSubmission))
    return bool(some)


class _InParts:
    """The storing of one large submission."""

    def __init__(self, lease: Lease, source: str, new: PreparedJobs, now: datetime) -> None:
        self._lease, self._source, self._new, self._now = lease, source, new, now
        self._lines = journal.Lines()
        self._ids: list[int] = []
        self._with_fewer_dependencies: list[int] = []
        self._reserved = range(0)
        self._created = 0

    def store(self) -> Added:
        with closing(self._lines):
            for part in _parts(self._new):
                self._store_part(part)
            if self._created:
                with self._lease.database.write(lines=self._lines) as connection:
                    self._lease.check(connection)
                    self._check_ids(connection)
                    connection.execute(sa.delete(StoredIncompleteSubmission))
                    new_jobs.wake_workers(connection, self._new.kinds)
        return Added(self._ids, self._created, self._with_fewer_dependencies)

    def _store_part(self, part: list[NewJob]) -> None:
        """Store some jobs or one array. Its key is taken in the same transaction that checks it."""
        with _write(self._lease) as connection:
            self._check_ids(connection)
            jobs = SortedOut(connection, self._source, part, self._reserved)
            if jobs.unknown and not self._reserved:
                self._reserve(connection)
            sweep_id = self._reserved.start if len(self._new) > 1 else None
            numbered = jobs.number(self._reserved.start + self._created, self._now, sweep_id)
            batches = new_jobs.rows_in_batches(numbered)
            for rows in islice(batches, 1) if part[0].array and not part[1:] else batches:
                new_jobs.write_rows(connection, rows)
            provenance.add(connection, (job.provenance for job in jobs.unknown))
        for rows in batches:
            with _write(self._lease) as connection:
                self._check_ids(connection)
                new_jobs.write_rows(connection, rows)
        self._lines.add("jobs", numbered)
        added = jobs.added()
        self._ids += added.ids
        self._created += added.created
        self._with_fewer_dependencies += added.with_fewer_dependencies

    def _check_ids(self, connection: sa.Connection) -> None:
        """Raise `BehindError` if catching up after a restore has deleted the earlier parts."""
        lock_inserts(connection)
        if new_jobs.incomplete_ids(connection) != self._reserved:
            raise journal.BehindError

    def _reserve(self, connection: sa.Connection) -> None:
        """Set aside an id for each job that is still to come, and hide those."""
        count = self._new.size.jobs - len(self._ids)
        first = ids.reserve(connection, count)
        self._reserved = range(first, first + count)
        span = {"first_id": first, "last_id": self._reserved[-1]}
        connection.execute(sa.insert(StoredIncompleteSubmission).values(span))
        journal.record(connection, "ids", [(JOBS.name, self._reserved[-1])])


def _parts(new: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    """Group the jobs into parts that are quick to write. A large array is a part of its own."""
    part: list[NewJob] = []
    rows = text = 0
    for job in new:
        own_rows = len(job.indices) * (1 + len(job.after) + len(job.labels))
        own_text = len(job.indices) * room_of_job(job.spec, job.labels)
        if part and (rows + own_rows > MOST_AT_ONCE or text + own_text > _MOST_TEXT_AT_ONCE):
            yield part
            part, rows, text = [], 0, 0
        part.append(job)
        rows, text = rows + own_rows, text + own_text
    yield part


@contextmanager
def _turn_to_store(database: Database, now: datetime) -> Iterator[Lease]:
    """Hold the lease during the block, after waiting for any other large submission to end."""
    holder = Holder.new("command", Process.of(os.getpid()), now)
    while not (lease := leases.take(database, leases.STORING, holder)):
        time.sleep(_RETRY_SECONDS)
    try:
        yield lease
    finally:
        with suppress(TrackerError):  # The jobs may be stored, and the lease ends by itself.
            leases.give_back(database, holder)


@contextmanager
def _write(lease: Lease) -> Iterator[sa.Connection]:
    """Open the next of many transactions, each of which renews the lease."""
    lease.database.let_others_write()
    with lease.write() as connection:
        leases.extend(connection, lease.holder)
        yield connection


def _delete_incomplete(lease: Lease, deadline: float = math.inf) -> None:
    has_more = True
    while has_more and time.monotonic() < deadline:
        with _write(lease) as connection:
            has_more = delete_some_incomplete(connection)
