"""Notices when the wall clock is set, or when the host resumes from a suspension."""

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
        """Reset the stored timers if the clock has jumped since the last call, and return whether
        it has.

        The first call can only notice a clock that has gone back behind the last stored poll.
        """
        context, now = self._context, self._context.now()
        offset = now.timestamp() - time.monotonic()
        if self._offset is None:
            with context.database.read() as connection:
                # If other processes hold leases, this host's clock is more likely just behind
                # theirs.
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
