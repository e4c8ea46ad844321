"""The worker that admits jobs and runs their hooks, apart from any cluster's pass."""

from datetime import datetime, timedelta

from tracker.context import Context
from tracker.daemon.workers import Worker
from tracker.engine.admit import admit
from tracker.engine.hooks import run_hooks
from tracker.store import admission
from tracker.store.leases import Lease

_INTERVAL = timedelta(seconds=30)
_HOOK_INTERVAL = timedelta(seconds=0.2)


class Gatekeeper(Worker):
    """It has no set number of passes, since it must follow up whatever the others' passes end."""

    def __init__(self, context: Context, lease: Lease) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._next_retry: datetime | None = None
        self._next_look: datetime | None = None

    @property
    def finished(self) -> bool:
        return bool(self.passes) and not self.is_nudged and self.resting.is_set()

    def is_due(self) -> bool:
        return self._may_admit() or self._has_come(self._next_look)

    def _work(self) -> None:
        began, only_a_look = self.context.now(), self.is_due() and not self._may_admit()
        self._take_nudges()
        self._next_look = None
        if not only_a_look:
            self._next_retry = None
            admit(self.context, self.lease)
            with self.context.database.read() as connection:
                self._next_retry = admission.next_retry(connection, began)
        if run_hooks(self.context, self.lease):
            self._next_look = self.context.now() + _HOOK_INTERVAL
        self.passes += 1

    def _may_admit(self) -> bool:
        return not self.passes or self.is_nudged or self._has_come(self._next_retry)
