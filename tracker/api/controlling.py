"""This module has the methods of `Tracker` that cancel, hold and release jobs."""

from collections.abc import Iterable
from functools import partial
from typing import overload

from tracker.api.base import Base
from tracker.api.options import Duration, JobRef
from tracker.core.public import Job
from tracker.core.request import as_duration
from tracker.core.states import Action


class Controlling(Base):
    @overload
    def cancel(self, jobs: JobRef, /, *, timeout: Duration = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def cancel(self, jobs: Iterable[JobRef], /, *, timeout: Duration = ...) -> list[Job]: ...
    def cancel(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration = 60
    ) -> Job | list[Job]:
        """Cancel the jobs, and return them. A job that has ended is left as it is.

        The method waits up to `timeout` for the scheduler to confirm. A job whose cancel is still
        unconfirmed is returned with `Job.wish` set, and is cancelled later.
        """
        return self._request_action(Action.CANCEL, jobs, timeout)

    @overload
    def hold(self, jobs: JobRef, /, *, timeout: Duration = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def hold(self, jobs: Iterable[JobRef], /, *, timeout: Duration = ...) -> list[Job]: ...
    def hold(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration = 60
    ) -> Job | list[Job]:
        """Keep the jobs from starting, and return them. A job that has started is left as it is.

        The method waits for the scheduler to confirm, as `cancel` does.
        """
        return self._request_action(Action.HOLD, jobs, timeout)

    @overload
    def release(self, jobs: JobRef, /, *, timeout: Duration = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def release(self, jobs: Iterable[JobRef], /, *, timeout: Duration = ...) -> list[Job]: ...
    def release(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration = 60
    ) -> Job | list[Job]:
        """Release the jobs from their holds, if the scheduler allows it, and return them.

        The method waits for the scheduler to confirm, as `cancel` does.
        """
        return self._request_action(Action.RELEASE, jobs, timeout)

    def _request_action(
        self, action: Action, jobs: JobRef | Iterable[JobRef], timeout: Duration
    ) -> Job | list[Job]:
        from tracker.daemon import waiting
        from tracker.daemon.background_wait import in_background

        ask, limit = partial(waiting.ask_and_confirm, self._context, action), as_duration(timeout)
        return self._apply(jobs, lambda ids: in_background(partial(ask, ids), limit))
