"""This module has the future of a call, and what the futures of one job share."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any, TypeVar

from tracker.core.public import Job
from tracker.core.states import State
from tracker.functions.calls import Outcome

T = TypeVar("T")


class JobFuture(Future[T]):
    """This `concurrent.futures.Future` stands for a call that a job makes."""

    def __init__(self, followed: "FollowedJob") -> None:
        """This constructor is not public; use an executor, or `future`."""
        super().__init__()
        self._followed = followed

    @property
    def job(self) -> Job:
        """Return the job that makes the call, as it was last seen."""
        return self._followed.job

    def running(self) -> bool:
        """Return whether the job is running. Unlike a thread, it can be cancelled even then."""
        return not self.done() and self.job.state is State.RUNNING

    def cancel(self) -> bool:
        """Cancel the future unless it is done, and return whether it is cancelled.

        The job is cancelled too, once none of its calls is wanted any more.
        """
        cancel_all([self])
        return self.cancelled()

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix('>')} job={self.job.id}>"


class FollowedJob:
    """This completes the futures of one job, each exactly once.

    It has a future for each call, or with `as_list` one for them all.
    """

    def __init__(self, job: Job, calls: int, *, as_list: bool = False) -> None:
        self.job, self._calls, self._as_list = job, calls, as_list
        self._open: dict[JobFuture[Any], int] = {
            JobFuture(self): call for call in range(1 if as_list else calls)
        }
        """A thread that takes a future from here is the one that completes it."""
        self.is_over = threading.Event()
        self.cancel_jobs: Callable[[Sequence[Job]], None] | None = None
        """While the job is followed, this asks for jobs to be cancelled."""
        self.rerun: tuple[datetime, Mapping[str, Any]] | None = None
        """If the job did not finish and ended before this time, it runs again with the options."""
        self._refusal: tuple[int, str] | None = None
        self.gives_up_at: float | None = None
        """This is set once the job has ended, if its results are late."""

    @property
    def open_futures(self) -> list[JobFuture[Any]]:
        """Return the futures that are not done. It keeps no others, nor their results."""
        return list(self._open)

    @property
    def is_unwanted(self) -> bool:
        """Return whether all the futures have been cancelled. Ask only before the job's end."""
        return not self._open

    def take(self, future: JobFuture[Any]) -> int | None:
        """Return the number of the future's call, or None if another thread has taken it."""
        return self._open.pop(future, None)

    def note_rerun(self, problem: str | None) -> None:
        """Note that a rerun has been tried. If it was refused, the job's old error will say why."""
        self.rerun = None
        self._refusal = (self.job.attempt, problem) if problem else None

    def end(self, outcome_of: Callable[[int], Outcome]) -> None:
        """Give each open future its outcome. The calls are numbered from 0."""
        for future, call in self._open.copy().items():
            outcome = self._together(outcome_of) if self._as_list else outcome_of(call)
            if outcome.error and self._refusal and self._refusal[0] == self.job.attempt:
                outcome.error.add_note(f"The job was not run again: {self._refusal[1]}")
            self._complete(future, outcome)

    def fail(self, error: BaseException) -> None:
        """Give each open future this error."""
        for future in self.open_futures:
            self._complete(future, Outcome(error=error))

    def _together(self, outcome_of: Callable[[int], Outcome]) -> Outcome:
        outcomes = list(map(outcome_of, range(self._calls)))
        failures = (outcome for outcome in outcomes if outcome.error is not None)
        return next(failures, Outcome([outcome.value for outcome in outcomes]))

    def _complete(self, future: JobFuture[Any], outcome: Outcome) -> None:
        if self.take(future) is None:
            return
        if outcome.error is None:
            future.set_result(outcome.value)
        else:
            future.set_exception(outcome.error)


def cancel_all(futures: Iterable[JobFuture[Any]]) -> None:
    """Cancel these futures of one tracker, and with one request the jobs that are then unwanted."""
    taken = [future for future in futures if future._followed.take(future) is not None]
    unwanted = {future._followed for future in taken if future._followed.is_unwanted}
    try:
        if cancel_jobs := next(filter(None, (it.cancel_jobs for it in unwanted)), None):
            cancel_jobs([it.job for it in unwanted])
    finally:
        for future in taken:
            Future.cancel(future)
            future.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.
