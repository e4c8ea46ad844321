"""Keeps the requests to a service within its rate limit, before it has to say so."""

import threading
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta

from tracker.core.errors import UnreachableError

_WINDOW = timedelta(minutes=1)


class RateLimiter:
    """So many a minute. No one caller gets more than two thirds, so that none is shut out."""

    def __init__(self, per_minute: int, now: Callable[[], datetime]) -> None:
        self._per_minute, self._now = per_minute, now
        self.assured = per_minute // 3
        """What is left for one caller who waits, whatever another spends."""
        self._spent: deque[tuple[datetime, str]] = deque()
        self._paused_until: datetime | None = None
        self._lock = threading.RLock()

    def left(self, caller: str) -> int:
        with self._lock:
            now = self._now()
            while self._spent and not now - _WINDOW < self._spent[0][0] <= now:
                self._spent.popleft()
            if self._paused_until and now < self._paused_until:
                return 0
            own = sum(spender == caller for _, spender in self._spent)
            return min(self._per_minute - len(self._spent), self._per_minute * 2 // 3 - own)

    def spend(self, caller: str) -> None:
        with self._lock:
            now = self._now()
            if self.left(caller) <= 0:
                paused = self._paused_until
                until = paused if paused and paused > now else self._spent[0][0] + _WINDOW
                raise UnreachableError("waiting for the rate limit", until - now)
            self._spent.append((now, caller))

    def pause(self, length: timedelta) -> None:
        self._paused_until = self._now() + length
