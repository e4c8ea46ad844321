"""This module defines how shutdown interrupts threads that wait for a command or a request."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Abortable:
    """An `Abortable` makes blocking calls, which another thread can interrupt."""

    def __init__(self, aborted: threading.Event | None = None) -> None:
        """An owner that makes other blocking calls too may give its own event."""
        self._aborted = aborted or threading.Event()

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """Interrupt the calls that other threads are making, and any that they start in this block.

        The daemon uses this to shut down without waiting for time-outs.
        """
        self._aborted.set()
        try:
            yield
        finally:
            self._aborted.clear()
