"""Lets a loop carry on while the database cannot be used."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tracker.store.database import DatabaseError
from tracker.system import log


class DatabaseOutage:
    """Tracks one outage at a time, and gives up if it lasts longer than `longest_seconds`."""

    def __init__(self, longest_seconds: float = float("inf")) -> None:
        self._longest = longest_seconds
        self._since: float | None = None
        self._last_error: str | None = None

    @contextmanager
    def tolerating_errors(self) -> Iterator[None]:
        """Run one turn of a loop, and swallow a database error.

        A repeated error is logged only once.
        """
        try:
            yield
        except DatabaseError as error:
            self._since = self._since or time.monotonic()
            if time.monotonic() - self._since > self._longest:
                raise
            if self._last_error != str(error):
                log.warning("database_failed", error=error)
            self._last_error = str(error)
        else:
            if self._last_error:
                log.warning("database_recovered")
            self._since = self._last_error = None
