"""This module keeps the requests to a service within its rate limit, so that none is refused."""

import threading
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta

from tracker.core.errors import TransientError, UnreachableError

_WINDOW = timedelta(minutes=1)


class RateLimiter:
    """A rate limiter shares a number of requests per minute among several callers.

    One caller may use at most two thirds of them, so that it cannot shut the others out.
    """

    def __init__(self, per_minute: int, now: Callable[[], datetime]) -> None:
        self._per_minute, self._now = per_minute, now
        self.assured = per_minute // 3
        """A caller that waits can count on this many requests, whatever another caller uses."""
        self._spent: deque[tuple[datetime, str]] = deque()
        self._paused_until: datetime | None = None
        self._lock = threading.RLock()

    def left(self, caller: str) -> int:
        """Return the number of requests that the caller may make now."""
        with self._lock:
            now = self._now()
            while self._spent and not now - _WINDOW < self._spent[0][0] <= now:
                self._spent.popleft()
            if self._paused_until and now < self._paused_until:
                return 0
            own = sum(spender == caller for _, spender in self._spent)
            return min(self._per_minute - len(self._spent), self._per_minute * 2 // 3 - own)

    def spend(self, caller: str) -> None:
        """Count one request, or raise `UnreachableError` with the time to wait if none is left."""
        with self._lock:
            now = self._now()
            if self.left(caller) <= 0:
                paused = self._paused_until
                until = paused if paused and paused > now else self._spent[0][0] + _WINDOW
                raise UnreachableError("waiting for the rate limit", until - now)
            self._spent.append((now, caller))

    def pause(self, length: timedelta) -> None:
        """Allow no requests for the given time."""
        self._paused_until = self._now() + length


class Share:
    """One caller's part of a rate limiter. Using it up does not count as an outage."""

    def __init__(self, rate_limiter: RateLimiter, caller: str) -> None:
        self._rate_limiter, self._caller = rate_limiter, caller

    @property
    def has_requests_to_spare(self) -> bool:
        return self._rate_limiter.left(self._caller) > self._rate_limiter.assured

    def spend(self) -> None:
        """Count one request, or raise `TransientError` if none is left."""
        try:
            self._rate_limiter.spend(self._caller)
        except UnreachableError:
            raise TransientError("requests_per_minute is used up") from None
