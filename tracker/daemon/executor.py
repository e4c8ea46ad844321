"""The APScheduler executor on which one worker runs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

from apscheduler.executors.pool import BasePoolExecutor


class OneThread:
    """A pool of one thread, for which neither a shutdown nor the program's exit waits.

    The standard pool always waits, so a worker that hangs in a system call would keep the program
    alive. And a worker keeps to one thread, because malloc holds on to a large poll's memory in
    every thread that has made one.
    """

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, function: Callable[..., object], *arguments: object) -> Future[object]:
        future: Future[object] = Future()
        self._tasks.put(partial(_complete, future, partial(function, *arguments)))
        return future

    def shutdown(self, wait: bool) -> None:
        self._tasks.put(None)

    def _serve(self) -> None:
        while task := self._tasks.get():
            task()


class WorkerExecutor(BasePoolExecutor):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(OneThread())


def _complete(future: Future[object], call: Callable[[], object]) -> None:
    future.set_result(call())  # APScheduler's own function catches whatever a job raises.
