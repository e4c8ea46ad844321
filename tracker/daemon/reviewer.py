"""The worker that checks jobs' results, apart from any cluster's pass."""

import threading
from contextlib import AbstractContextManager
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.daemon.workers import Worker
from tracker.engine.verify import Reviews
from tracker.store.leases import Lease

_INTERVAL = timedelta(seconds=30)


class Reviewer(Worker):
    """It has no set number of passes, since it must follow up whatever the others' passes end."""

    def __init__(self, context: Context, lease: Lease, stopping: threading.Event) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._reviews = Reviews(context, lease, stopping)
        self._stopping = stopping
        self._next_turn: datetime | None = None

    @property
    def finished(self) -> bool:
        """It has read all that there is, though a grace period may still be running."""
        return self.resting.is_set() and not self.is_due()

    def is_due(self) -> bool:
        return not self.passes or self.is_nudged or self._has_come(self._next_turn)

    def aborting(self) -> AbstractContextManager[None]:
        return self._reviews.searcher.shell.aborting()

    def _work(self) -> None:
        while not self._stopping.is_set():
            self._take_nudges()
            self._next_turn = None
            self._next_turn = self._reviews.take_turns()
            self.passes += 1
            if not self.is_due():
                break
