"""Tells the holders of clusters' leases which jobs this process waits for."""

import os
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from tracker.core.id_ranges import covering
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
        self._renew_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._job_ids:
            with suppress(DatabaseError), self._database.write() as connection:
                waits.remove(connection, self._id)

    def wait_for(self, jobs: Sequence[Job]) -> None:
        """Say which jobs are waited for now. This writes only for a new job, or for a renewal."""
        clusters = {job.cluster for job in jobs if job.id not in self._job_ids}
        if not clusters and time.monotonic() < self._renew_at:
            return
        # After a whole term, as when the process was stopped, nobody is watching any more.
        if time.monotonic() > self._renew_at + _RENEWAL_SECONDS:
            clusters = {job.cluster for job in jobs}
        self._job_ids = {job.id for job in jobs}
        self._renew_at = time.monotonic() + _RENEWAL_SECONDS
        ranges = covering((id_, id_) for id_ in self._job_ids)
        with suppress(DatabaseError), self._database.write() as connection:
            waits.put(connection, self._id, Process.of(os.getpid()), ranges)
            components.wake(connection, clusters)
