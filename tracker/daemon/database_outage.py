"""Carries on through a time in which the database cannot be used."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tracker.store.database import DatabaseError
from tracker.system import log


class DatabaseOutage:
    def __init__(self, longest_seconds: float = float("inf")) -> None:
        self._longest = longest_seconds
        self._since: float | None = None
        self._complaint: str | None = None

    @contextmanager
    def tolerating_errors(self) -> Iterator[None]:
        """For one turn of a loop. The error is logged, but not again and again."""
        try:
            yield
        except DatabaseError as error:
            self._since = self._since or time.monotonic()
            if time.monotonic() - self._since > self._longest:
                raise
            if self._complaint != str(error):
                log.warning("database_failed", error=error)
            self._complaint = str(error)
        else:
            if self._complaint:
                log.warning("database_recovered")
            self._since = self._complaint = None
