"""Builds the worker for a lease, and stops it without disturbing the others."""

import math
import threading
import time
from contextlib import ExitStack
from typing import Self

from tracker.context import ClusterSession, Context
from tracker.daemon.cluster_worker import ClusterWorker
from tracker.daemon.notifier_worker import for_reporter
from tracker.daemon.transfer_worker import TransferWorker
from tracker.daemon.usage_worker import UsageWorker
from tracker.daemon.workers import (
    AdmissionWorker,
    SourceWorker,
    VerificationWorker,
    Worker,
)
from tracker.store import components, leases
from tracker.store.leases import Lease

_GRACE_SECONDS = 3
"""How long a worker that must stop may go on with a command or a request."""


class RunningWorker:
    """A worker, with the means to stop it. `work` runs in the worker's thread."""

    def __init__(self, worker: Worker, stopping: threading.Event) -> None:
        self.worker = worker
        self._stopping = stopping
        self._working = threading.Lock()
        self._began, self._abort_at = -math.inf, math.inf
        self._aborts = ExitStack()
        self._is_aborting = False

    @classmethod
    def build(cls, context: Context, lease: Lease, passes: int | None) -> Self:
        stopping, (kind, _, name) = threading.Event(), lease.name.partition(":")
        worker: Worker
        if lease.name == leases.ADMISSION:
            worker = AdmissionWorker(context, lease)
        elif lease.name == leases.VERIFICATION:
            worker = VerificationWorker(context, lease, stopping)
        elif lease.name == leases.TRANSFERS:
            worker = TransferWorker(context, lease, stopping)
        elif lease.name == leases.USAGE:
            worker = UsageWorker(context, lease, stopping)
        elif kind == "reporter":
            worker = for_reporter(context, lease, context.reporters[name], stopping)
        elif kind == "source":
            worker = SourceWorker(context, lease, context.sources[name], passes, stopping)
        else:
            with context.database.read() as connection:
                last_poll = components.health_of(connection, name).polled_at
            session = ClusterSession(context, context.clusters[name], lease, stopping)
            worker = ClusterWorker(session, last_poll, passes)
        return cls(worker, stopping)

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def work(self) -> bool:
        """Run the worker, and return whether it did something that may have woken another."""
        worker = self.worker
        with self._working:
            was_due, passes = worker.is_due(), worker.passes
            # Two ticks may have found it due before it began. The second call is no routine one.
            is_repeat = time.monotonic() - self._began < worker.interval.total_seconds() / 2
            if self.is_stopping or (is_repeat and not was_due):
                return False
            self._began = time.monotonic()
            worker.work()
        return (was_due or worker.passes != passes) and not worker.has_failed

    def due_in(self) -> float:
        """Return in how many seconds the worker must run. One that fails is never hurried."""
        worker = self.worker
        if worker.has_failed or self.is_stopping or not worker.idle.is_set():
            return math.inf
        if worker.is_due():
            return 0
        due_at = worker.due_at()
        return (due_at - worker.context.now()).total_seconds() if due_at else math.inf

    def stop(self, *, abort: bool) -> None:
        """Tell the worker to stop. With `abort`, cut its commands short after a grace period."""
        if abort:
            self._abort_at = min(self._abort_at, time.monotonic() + _GRACE_SECONDS)
        self._stopping.set()

    def has_stopped(self) -> bool:
        """Return whether the worker was told to stop, and has. Call it until it returns True."""
        if self.is_stopping and not self._working.locked():
            self._aborts.close()
            return True
        if time.monotonic() > self._abort_at and not self._is_aborting:
            self._aborts.enter_context(self.worker.aborting())
            self._is_aborting = True
        return False
