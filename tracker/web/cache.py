"""Shares a costly reading, so that the database's load does not grow with the number of viewers."""

import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Generic, TypeVar

FRESH_FOR = timedelta(seconds=5)

T = TypeVar("T")


class Cached(Generic[T]):
    def __init__(self, read: Callable[[], T], now: Callable[[], datetime]) -> None:
        self._read, self._now = read, now
        self._lock = threading.Lock()
        self._last: tuple[datetime, T] | None = None

    def __call__(self) -> T:
        """Those who ask during a reading wait for it, and make none of their own."""
        with self._lock:
            if not (self._last and timedelta(0) <= self._now() - self._last[0] < FRESH_FOR):
                value = self._read()
                self._last = self._now(), value
            return self._last[1]
