"""Lets a loop carry on while the database cannot be used."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tracker.store.database import DatabaseError
from tracker.system import log

_RETRY_SECONDS = 0.25
_LONGEST_AT_OPENING_SECONDS = 60
_SERVER_IS_AWAY = re.compile(
    "Connection refused|timeout expired|the database system is|too many|connection slots"
    "|closed the connection|terminating connection|Is the server running"
)

T = TypeVar("T")


class DatabaseOutage:
    """Tracks one outage at a time, and gives up if it lasts longer than `longest_seconds`."""

    def __init__(self, longest_seconds: float = math.inf) -> None:
        self._longest = longest_seconds
        self._since: float | None = None
        self._last_error: str | None = None

    @contextmanager
    def tolerating_errors(self, deadline: float = math.inf) -> Iterator[None]:
        """Run one turn of a loop, and swallow a database error unless the deadline has passed.

        A repeated error is logged only once.
        """
        try:
            yield
        except DatabaseError as error:
            self._since = self._since or time.monotonic()
            if time.monotonic() > min(self._since + self._longest, deadline):
                raise
            if self._last_error != str(error):
                log.warning("database_failed", error=error)
            self._last_error = str(error)
        else:
            if self._last_error:
                log.warning("database_recovered")
            self._since = self._last_error = None

    def retry(self, step: Callable[[], T], deadline: float, check: Callable[[], None]) -> T:
        """Return the result of a step that is safe to repeat, once the database lets it succeed.

        `check` is called before each new try, and may raise to end them.
        """
        while True:
            with self.tolerating_errors(deadline):
                return step()
            time.sleep(_RETRY_SECONDS)
            check()


def open_patiently(open_database: Callable[[], T], timeout_seconds: float) -> T:
    """Open a database, and wait a while if its server is restarting or full.

    The wait is short, because a wrong address gives the same errors.
    """
    try:
        return open_database()
    except DatabaseError as error:
        if not _SERVER_IS_AWAY.search(str(error)):
            raise
    outage = DatabaseOutage(min(timeout_seconds, _LONGEST_AT_OPENING_SECONDS))
    return outage.retry(open_database, math.inf, lambda: None)
