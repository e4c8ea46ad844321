"""This module caches slow queries, so that more viewers put no more load on the database."""

import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Generic, TypeVar

FRESH_FOR = timedelta(seconds=5)

T = TypeVar("T")


class Cached(Generic[T]):
    """A cached function calls `read` again only when its result is older than `fresh_for`."""

    def __init__(
        self, read: Callable[[], T], now: Callable[[], datetime], fresh_for: timedelta = FRESH_FOR
    ) -> None:
        self._read, self._now, self._fresh_for = read, now, fresh_for
        self._lock = threading.Lock()
        self._last: tuple[datetime, T] | None = None

    def __call__(self) -> T:
        """Return the value. A caller that arrives during a read waits, and shares its result."""
        with self._lock:
            if not (self._last and timedelta(0) <= self._now() - self._last[0] < self._fresh_for):
                value = self._read()
                self._last = self._now(), value
            return self._last[1]
