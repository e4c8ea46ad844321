"""The worker that delivers one reporter's reports, apart from everything else."""

import threading
from contextlib import AbstractContextManager
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.daemon.workers import Worker
from tracker.engine.send_reports import Round
from tracker.engine.sweep import sweep
from tracker.reporters.base import AnyReporter
from tracker.store import outbox
from tracker.store.leases import Lease

_INTERVAL = timedelta(seconds=30)


class Courier(Worker):
    """It has no set number of passes, since it must follow up whatever the others' passes queue."""

    def __init__(
        self, context: Context, lease: Lease, reporter: AnyReporter, stopping: threading.Event
    ) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._reporter = reporter
        self._stopping = stopping
        self._paused_until: datetime | None = None
        self._next_try: datetime | None = None
        self._next_sweep = context.now()

    @property
    def finished(self) -> bool:
        """It has nothing to do just now."""
        return self.resting.is_set() and not self.is_due()

    def is_due(self) -> bool:
        if self._paused_until:
            return self._has_come(self._paused_until)
        return not self.passes or self.is_nudged or self._has_come(self._next_try)

    def forget_the_time(self) -> None:
        self._paused_until, self._next_sweep = None, self.context.now()

    def aborting(self) -> AbstractContextManager[None]:
        return self._reporter.aborting()

    def _work(self) -> None:
        began = self.context.now()
        if self._paused_until and began < self._paused_until:
            return
        self._take_nudges()
        self._paused_until = self._next_try = None
        self._paused_until = Round(self.context, self._reporter, self.lease, self._stopping).run()
        with self.context.database.read() as connection:
            self._next_try = outbox.next_try(connection, self.lease.name, began)
        if not self._paused_until and not self._stopping.is_set():
            self._sweep_if_due()
        self.passes += 1

    def _sweep_if_due(self) -> None:
        """A command that waits for its own jobs is not held up by it."""
        interval, now = self._reporter.sweep_interval, self.context.now()
        if interval and self._next_sweep <= now and self.lease.holder.role == "daemon":
            self._next_sweep = now + interval
            sweep(self.context, self._reporter)
