"""This module has the methods of `Tracker` that wait for jobs."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import overload

from tracker.api import remarks
from tracker.api.controlling import Controlling
from tracker.api.options import Duration, JobRef, as_timeout
from tracker.api.selection import Selection
from tracker.core.public import Job, Progress


class Waiting(Controlling):
    @overload
    def wait(  # type: ignore[overload-overlap]
        self,
        jobs: JobRef,
        /,
        *,
        timeout: Duration | None = ...,
        progress: Progress | None = ...,
        cancel_on_exit: bool = ...,
    ) -> Job: ...
    @overload
    def wait(
        self,
        jobs: Iterable[JobRef],
        /,
        *,
        timeout: Duration | None = ...,
        progress: Progress | None = ...,
        cancel_on_exit: bool = ...,
    ) -> list[Job]: ...
    def wait(
        self,
        jobs: JobRef | Iterable[JobRef],
        /,
        *,
        timeout: Duration | None = None,
        progress: Progress | None = None,
        cancel_on_exit: bool = False,
    ) -> Job | list[Job]:
        """Wait until the jobs have ended and their cleanup is over, and return them.

        A failed job raises no error, so check each job's `state`. If no daemon is running, this
        method does the daemon's work while it waits. `progress` is called with the jobs several
        times a second. A warning names any obstacle, such as a hold by the scheduler or an outage.

        Raise `WaitTimeoutError` if `timeout` runs out first. That, or an interrupt, leaves the jobs
        alone, unless `cancel_on_exit` is set.
        """
        from tracker.daemon import waiting
        from tracker.daemon.background_wait import BackgroundWait

        patience = waiting.Patience(as_timeout(timeout))
        selection = Selection(self._context.database, jobs)
        patience.retry(selection.warn_about_arrays)
        wait = partial(waiting.wait, self._context, selection.ids)
        notice = remarks.during_a_wait(self._context, progress)
        try:
            ended = BackgroundWait(wait, patience).finish(notice)
        except BaseException:
            if cancel_on_exit:
                self.cancel(selection.ids)
            raise
        remarks.after_a_wait(self._context, selection.ids)
        return patience.retry(lambda: selection.as_named(ended))

    @overload
    def wait_submitted(self, jobs: JobRef, /, *, timeout: Duration | None = ...) -> Job: ...  # type: ignore[overload-overlap]
    @overload
    def wait_submitted(
        self, jobs: Iterable[JobRef], /, *, timeout: Duration | None = ...
    ) -> list[Job]: ...
    def wait_submitted(
        self, jobs: JobRef | Iterable[JobRef], /, *, timeout: Duration | None = None
    ) -> Job | list[Job]:
        """Wait until the scheduler has the jobs, and return them with their native ids.

        The handshake is then over, so the jobs run even if no daemon does. A job that ends first,
        as one that is rejected does, may have no native id. If no daemon is running, this method
        does the daemon's work while it waits.

        Raise `WaitTimeoutError` if `timeout` runs out first.
        """
        from tracker.daemon import waiting
        from tracker.daemon.background_wait import BackgroundWait

        limit = as_timeout(timeout)

        def wait(ids: Sequence[int]) -> list[Job]:
            work = partial(waiting.wait_submitted, self._context, ids)
            background = BackgroundWait(work, waiting.Patience(limit))
            return background.finish(remarks.during_a_wait(self._context))

        return self._apply(jobs, wait)
