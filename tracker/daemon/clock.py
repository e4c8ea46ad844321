"""Notices when the wall clock is set, or the host wakes from a suspension."""

import time
from datetime import timedelta

from tracker.context import Context
from tracker.store import clock_reset, leases
from tracker.system import log

_JUMP = timedelta(minutes=1)


class ClockWatch:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._offset: float | None = None

    def check(self) -> bool:
        """Returns whether it has jumped since the last call; or gone back before the first."""
        context, now = self._context, self._context.now()
        offset = now.timestamp() - time.monotonic()
        if self._offset is None:
            with context.database.read() as connection:
                # While others are at work, it is more likely this host's clock that is behind.
                last = None if leases.holders(connection) else clock_reset.last_poll(connection)
            jump = min(now - (last or now), timedelta(0))
        else:
            jump = timedelta(seconds=offset - self._offset)
        if abs(jump) > _JUMP:
            with context.database.write() as connection:
                clock_reset.reset(connection, now)
            log.warning("clock_jumped", seconds=round(jump.total_seconds()))
        self._offset = offset
        return abs(jump) > _JUMP
