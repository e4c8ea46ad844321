"""This module has the executor, which runs each call of a function as a job."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from weakref import WeakSet

from tracker.core.errors import InputError
from tracker.core.python_spelling import errors_in_python
from tracker.core.request import as_duration
from tracker.core.states import State
from tracker.functions.calls import Arguments, Calls
from tracker.functions.future import FollowedJob, JobFuture, cancel_all
from tracker.store import queries

if TYPE_CHECKING:  # Every command imports this module, and these would slow its start.
    from tracker.functions.submission import Submitter
    from tracker.functions.watcher import Watcher

P = ParamSpec("P")
T = TypeVar("T")


class MapResults(Iterator[T]):
    """This iterator yields the results of a `map` in order. It has their `futures` too."""

    def __init__(
        self, futures: Sequence[JobFuture[T]], deadline: float | None, *, cancels: bool
    ) -> None:
        self.futures = futures
        self._results = _results_of(futures, deadline, cancels)

    def __next__(self) -> T:
        return next(self._results)


def _results_of(
    futures: Sequence[JobFuture[T]], deadline: float | None, cancels: bool
) -> Iterator[T]:
    try:
        for future in futures:
            yield future.result(None if deadline is None else deadline - time.monotonic())
    except Exception:  # An interrupt is not among these, so it leaves the jobs alone.
        if cancels:
            waiting = (State.PENDING, State.SUBMITTED, State.HELD)
            cancel_all(future for future in futures if future.job.state in waiting)
        raise


class JobExecutor(Executor):
    """This `concurrent.futures.Executor` runs functions as jobs. Get one from `executor`."""

    def __init__(self, watcher: "Watcher", submitter: "Submitter") -> None:
        """This constructor is not public."""
        self._watcher = watcher
        self._submitter = submitter
        self._lock = threading.RLock()
        self._followed: WeakSet[FollowedJob] = WeakSet()
        """The watcher keeps these until they are over."""
        self._is_shut_down = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Store a job that calls `fn(*args, **kwargs)`, and return its future.

        Raise `InputError` if the call cannot be pickled, or if the key belongs to another call.
        """
        return self._submit(Calls(fn, [Arguments(args, kwargs)]))[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: timedelta | float | str | None = None,
        chunksize: int = 1,
    ) -> MapResults[T]:
        """Submit all the calls at once, as one array in which each task makes `chunksize` of them.

        The iterator raises the first exception among the calls, or `TimeoutError` once `timeout`
        has passed since this call. The jobs that have not started are then cancelled,
        unless the executor has a key.
        """
        if not isinstance(chunksize, int) or chunksize < 1:
            raise ValueError("chunksize must be a whole number of at least 1")
        deadline = (
            None if timeout is None else time.monotonic() + as_duration(timeout).total_seconds()
        )
        arguments = [Arguments(args, {}) for args in zip(*iterables, strict=False)]
        futures = self._submit(Calls(fn, arguments, chunksize, is_array=True))
        return MapResults(futures, deadline, cancels=not self._submitter.has_key)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse further calls. With `wait`, return only when all the jobs have ended.

        `cancel_futures` cancels every future that is not done, even if its job is running.
        """
        with self._lock:
            self._is_shut_down = True
            followed = list(self._followed)
        if cancel_futures:
            cancel_all(future for job in followed for future in job.open_futures)
        if wait:
            self._watcher.wait_for(followed)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Wait for the jobs, unless the program is interrupted. Then they go on without it."""
        self.shutdown(wait=error is None or isinstance(error, Exception))

    def _submit(self, calls: Calls) -> list[JobFuture[Any]]:
        if not callable(calls.function):
            raise InputError(f"an object of type {type(calls.function).__name__} cannot be called")
        context = self._watcher.context
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._watcher.require_open()
            if not calls.arguments:
                return []
            began = context.now()
            with errors_in_python():
                ids, rerun_options = self._submitter.submit(calls)
            with context.database.read() as connection:
                jobs = queries.get(connection, ids)
            followed = list(map(FollowedJob, jobs, map(len, calls.chunks)))
            for job in followed:
                job.rerun = None if rerun_options is None else (began, rerun_options)
                self._followed.add(job)
            futures = [future for job in followed for future in job.open_futures]
            self._watcher.follow(followed)
        return futures
