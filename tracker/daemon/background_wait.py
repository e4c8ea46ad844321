"""Runs a program's wait in a thread of its own, and passes the jobs' states to the caller.

Python raises `KeyboardInterrupt` in the main thread at any point, even while that takes a lease or
gives one back. It never does so in another thread. And there the work goes on, however long the
caller takes over each result.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from contextlib import closing
from copy import copy
from datetime import timedelta
from queue import SimpleQueue
from typing import Generic, TypeVar

from tracker.core.errors import TrackerError
from tracker.core.public import Job, Progress
from tracker.daemon.waiting import Patience

_STOP_SECONDS = 5

T = TypeVar("T")


class BackgroundWait(Generic[T]):
    """Iterating over this runs the wait, and yields the jobs several times a second.

    The last value has them as they were at its end. An error of the wait is raised in the caller's
    thread.
    """

    def __init__(self, wait: Callable[[Patience, Progress], T], patience: Patience) -> None:
        self._wait, self._patience = wait, copy(patience)
        self._patience.check = self._check
        self._latest: deque[Sequence[Job]] = deque(maxlen=1)
        self._has_news: SimpleQueue[None] = SimpleQueue()
        self._is_stopped = False
        self._result: futures.Future[T] = futures.Future()

    def __iter__(self) -> Generator[Sequence[Job], None, None]:
        try:
            threading.Thread(target=self._run, name="tracker-wait", daemon=True).start()
            is_done = False
            while not is_done:
                self._has_news.get()
                is_done = self._result.done()
                if self._latest:
                    yield self._latest.pop()
            self._result.result()
        finally:
            self.stop()

    def finish(self, progress: Progress | None) -> T:
        """Run the wait to its end, and return its result. `progress` is called in this thread."""
        with closing(iter(self)) as states:
            for jobs in states:
                if progress:
                    progress(jobs)
        return self._result.result()

    def stop(self) -> None:
        """End the wait, and give its thread a moment to free the leases. Jobs are left alone.

        A thread that needs longer frees them afterwards.
        """
        self._is_stopped = True
        if self._result.running() and not sys.is_finalizing():  # By then no other thread runs.
            futures.wait([self._result], _STOP_SECONDS)

    def _run(self) -> None:
        self._result.set_running_or_notify_cancel()
        try:
            self._check()
            self._result.set_result(self._wait(self._patience, self._publish))
        except BaseException as error:
            self._result.set_exception(error)
        self._has_news.put(None)

    def _publish(self, jobs: Sequence[Job]) -> None:
        self._latest.append(jobs)
        if self._has_news.empty():
            self._has_news.put(None)

    def _check(self) -> None:
        if self._is_stopped:
            raise TrackerError("the tracker was closed during the wait")


def in_background(wait: Callable[[Patience], T], timeout: timedelta | None) -> T:
    """Run a wait that shows no progress, and return its result."""
    return BackgroundWait(lambda patience, _: wait(patience), Patience(timeout)).finish(None)
