"""The worker that uploads and downloads files, so that no other worker has to wait for that."""

import threading
from datetime import timedelta

from tracker.context import Context
from tracker.daemon.workers import Worker
from tracker.engine.transfers.runner import TransferRunner
from tracker.store.leases import Lease

_INTERVAL = timedelta(seconds=30)


class TransferWorker(Worker):
    """A pass lasts until no transfer is running. It takes up new ones as they become due."""

    def __init__(self, context: Context, lease: Lease, stopping: threading.Event) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._runner = TransferRunner(context, lease, stopping)
        self._stopping = stopping

    @property
    def finished(self) -> bool:
        """Return whether each transfer has had its try, even if some are to have another."""
        return self.idle.is_set() and not self.is_due()

    def is_due(self) -> bool:
        return not self.passes or self._has_new_work()

    def reset_timers(self) -> None:
        self._runner.reset_timers()

    def _has_new_work(self) -> bool:
        return self.has_wakeup or self._has_come(self._runner.next_try)

    def _work(self) -> None:
        runner, should_look = self._runner, True
        try:
            while should_look or runner.is_busy:
                if self._stopping.is_set():
                    runner.stop()
                elif should_look:
                    self._take_wakeups()
                    runner.start_due()
                has_ended = runner.wait()
                should_look = (has_ended or self._has_new_work()) and not self._stopping.is_set()
                self._pass_log.is_alive()
        finally:
            runner.stop()  # After an error, the lease may be another process's.
        self._passed()
