"""Tells the holders of clusters' leases which jobs this process waits for."""

import math
import os
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Self

import sqlalchemy as sa

from tracker.core.id_ranges import Ranges, covering
from tracker.core.public import Job
from tracker.store import components, waits
from tracker.store.database import Database, DatabaseError
from tracker.system.processes import Process

_RENEWAL_SECONDS = waits.TERM_SECONDS / 3


class Waiter:
    """Use a `Waiter` in a `with` block, and call `wait_for` at least every few seconds.

    A write that fails only makes ends show later, so it is no error.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._id = uuid.uuid4().hex
        self._job_ids: set[int] = set()
        self._renew_at = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if math.isfinite(self._renew_at):
            with suppress(DatabaseError), self._database.write() as connection:
                waits.remove(connection, self._id)

    def wait_for(self, jobs: Sequence[Job]) -> None:
        """Say which jobs are waited for now. This writes only for a new job, or for a renewal."""
        has_new = any(job.id not in self._job_ids for job in jobs)
        if has_new or time.monotonic() >= self._renew_at:
            self._job_ids = {job.id for job in jobs}
            ranges = covering((id_, id_) for id_ in self._job_ids)
            self._store(lambda _: ranges, {job.cluster for job in jobs}, is_news=has_new)

    def wait_for_all(self, clusters: Collection[str]) -> None:
        """Say that every live job is waited for, and any that is yet to come."""
        if time.monotonic() >= self._renew_at:
            self._store(waits.of_all_jobs, clusters, is_news=False)

    def _store(
        self, ranges: Callable[[sa.Connection], Ranges], clusters: Collection[str], *, is_news: bool
    ) -> None:
        # If the wait may have expired, as while the process was stopped, nobody is watching.
        is_news |= time.monotonic() > self._renew_at + _RENEWAL_SECONDS
        self._renew_at = time.monotonic() + _RENEWAL_SECONDS
        with suppress(DatabaseError), self._database.write() as connection:
            waits.put(connection, self._id, Process.of(os.getpid()), ranges(connection))
            components.wake(connection, clusters if is_news else ())
