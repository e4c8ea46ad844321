"""The worker of a `notify` reporter, which writes its notifications before it delivers them."""

import threading
from datetime import datetime
from typing import cast

from tracker.context import Context
from tracker.daemon.workers import ReporterWorker
from tracker.notifications import stuck
from tracker.notifications.sweeps import SweepWatch
from tracker.reporters.base import AnyReporter
from tracker.reporters.notify.reporter import Notifier
from tracker.store.leases import Lease


def for_reporter(
    context: Context, lease: Lease, reporter: AnyReporter, stopping: threading.Event
) -> ReporterWorker:
    """Return the worker that suits a reporter."""
    kind = NotifierWorker if reporter.is_for_people else ReporterWorker
    return kind(context, lease, reporter, stopping)


class NotifierWorker(ReporterWorker):
    def __init__(
        self, context: Context, lease: Lease, reporter: AnyReporter, stopping: threading.Event
    ) -> None:
        super().__init__(context, lease, reporter, stopping)
        self._notifier = notifier = cast(Notifier, reporter)
        self._sweeps = SweepWatch(context, notifier, lease, stopping)
        self._next_look: datetime | None = None
        self._next_stuck_check = context.now()

    @property
    def finished(self) -> bool:
        """Return whether the worker has nothing to do now, and nothing is about to be sent.

        A command waits only for a digest, since a warning is about jobs that it has not waited for.
        """
        waits = self.lease.holder.role == "daemon" or self._sweeps.is_holding_a_digest
        return super().finished and not (waits and self._next_look)

    def reset_timers(self) -> None:
        super().reset_timers()
        self._next_stuck_check = self.context.now()

    def _prepare_reports(self) -> datetime | None:
        self._next_look = None
        self._next_look = next_look = self._sweeps.run()
        if not self._notifier.settings.stuck:
            return next_look
        if self._has_come(self._next_stuck_check):
            self._next_stuck_check = stuck.announce(self.context, self._notifier, self.lease)
        return min(next_look or self._next_stuck_check, self._next_stuck_check)
