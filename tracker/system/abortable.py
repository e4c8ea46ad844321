"""The base of whatever keeps other threads waiting on the outside, and must let go at a stop."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Abortable:
    def __init__(self) -> None:
        self._aborted = threading.Event()

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """Meanwhile, what other threads wait for is cut short. For shutting down."""
        self._aborted.set()
        try:
            yield
        finally:
            self._aborted.clear()
