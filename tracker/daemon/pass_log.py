"""Stores how a worker's passes are going, so that other processes can judge its health."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from tracker.context import Context
from tracker.store import components
from tracker.store.components import Passes
from tracker.store.database import DatabaseError
from tracker.store.leases import Lease, LeaseLostError

_STORE_INTERVAL = timedelta(seconds=5)
"""A worker writes at most this often, except when it begins to fail or recovers."""


class PassLog:
    """A `PassLog` is told about each pass of one worker."""

    def __init__(self, context: Context, lease: Lease, interval: timedelta) -> None:
        self._now, self._lease, self._interval = context.now, lease, interval
        self._row = components.row_of(lease.name)
        self._stored_at = context.now() - _STORE_INTERVAL
        self._ignores_errors = False
        self._looks_well: bool | None = None
        """Whether the last pass that was stored went well. It is None until one has been stored."""
        self._has_passed = False
        self._error: str | None = None
        """This error and `_has_passed` are what has happened since the last write."""

    def is_alive(self) -> None:
        """Note that the worker does not hang."""
        if not self._stored_at <= self._now() < self._stored_at + _STORE_INTERVAL:
            self._store()

    def passed(self) -> None:
        self._has_passed, self._error = True, None
        if self._looks_well:
            self.is_alive()
        else:
            self._store()

    def failed(self, error: str) -> None:
        if not self._ignores_errors:
            self._error = error
            if self._looks_well is not False:
                self._store()

    @contextmanager
    def ignoring_errors(self) -> Iterator[None]:
        """Do not count the passes that fail inside the block, because a shutdown cut them short."""
        self._ignores_errors = True
        try:
            yield
        finally:
            self._ignores_errors = False

    def _store(self) -> None:
        """Write what has happened. If that fails, the worker meets the same error, and logs it."""
        now = self._now()
        with suppress(DatabaseError, LeaseLostError):
            with self._lease.write() as connection:
                passes = components.passes(connection).get(self._row, Passes())
                passes = replace(passes, due_at=now + self._interval + _STORE_INTERVAL)
                if self._has_passed:
                    passes = replace(passes, passed_at=now, failing_since=None)
                if self._error:
                    since = passes.failing_since or now
                    passes = replace(passes, failing_since=since, pass_error=self._error)
                components.set_passes(connection, self._row, passes)
            if self._has_passed or self._error:
                self._looks_well = self._error is None
            self._stored_at, self._has_passed, self._error = now, False, None
