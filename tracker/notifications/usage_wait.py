"""This module lets digests wait briefly for usage that the scheduler has yet to tell."""

import threading
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from tracker.context import Context
from tracker.engine import collect_usage
from tracker.status import usage
from tracker.system import log

LONGEST = timedelta(seconds=8)
"""This leaves a waiting command the time to send the digest before it exits."""
THREAD = "usage for digests"


class _Fetch(NamedTuple):
    began: datetime
    is_over: threading.Event


class UsageWait:
    """A `UsageWait` asks for usage in another thread, so a query that hangs delays no digest."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._fetches: dict[str, _Fetch] = {}
        self._wanted: dict[str, Sequence[int]] = {}

    def must_wait(self, key: str, ids: Sequence[int]) -> bool:
        """Return whether the digest with this key should wait. If so, call `fetch` soon."""
        fetch, now = self._fetches.get(key), self._context.now()
        is_enough = fetch and (fetch.is_over.is_set() or abs(now - fetch.began) >= LONGEST)
        if is_enough or not usage.is_waiting(self._context, ids):
            self._fetches.pop(key, None)
            return False
        if fetch is None:
            self._wanted[key] = ids
        return True

    def fetch(self) -> None:
        """Begin one fetch for all the digests that have newly come to wait."""
        wanted, self._wanted = self._wanted, {}
        if wanted:
            fetch = _Fetch(self._context.now(), threading.Event())
            self._fetches |= dict.fromkeys(wanted, fetch)
            ids = [id_ for some in wanted.values() for id_ in some]
            arguments = (ids, fetch.is_over)
            threading.Thread(target=self._ask, args=arguments, name=THREAD, daemon=True).start()

    def _ask(self, ids: Sequence[int], is_over: threading.Event) -> None:
        try:
            collect_usage.catch_up(self._context, ids, LONGEST)
        except Exception:
            log.crash("usage_crashed")
        finally:
            is_over.set()
