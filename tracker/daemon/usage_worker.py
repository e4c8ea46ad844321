"""The worker that fetches what runs used. It has its own thread, so that it delays no verdict."""

import threading
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.daemon.workers import Worker
from tracker.engine.collect_usage import collect_due
from tracker.store import submissions
from tracker.store.leases import Lease

_INTERVAL = timedelta(seconds=10)


class UsageWorker(Worker):
    """Asks each cluster about at most one batch of runs in each pass.

    Since nothing waits for it, it also deletes what a `submit` that was killed has left behind.
    """

    def __init__(self, context: Context, lease: Lease, stopping: threading.Event) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._stopping = stopping
        self._asked_at: dict[str, datetime] = {}

    @property
    def finished(self) -> bool:
        return bool(self.passes) and self.idle.is_set()

    def _work(self) -> None:
        for name, cluster in self.context.clusters.items():
            last, now = self._asked_at.get(name), self.context.now()
            is_too_soon = last and last <= now < last + cluster.settings.min_query_interval
            if not (is_too_soon or self._stopping.is_set()) and collect_due(self.context, cluster):
                self._asked_at[name] = now
                self._pass_log.is_alive()
        submissions.delete_abandoned(self.context.database, self.context.now(), seconds=2)
        self._passed()
