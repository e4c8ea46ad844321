"""This module has the methods of `Tracker` that yield results while they wait."""

import codecs
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

from tracker.api import remarks
from tracker.api.options import Duration, JobRef, Jobs, as_timeout
from tracker.api.reading_logs import ReadingLogs
from tracker.core.public import Job
from tracker.core.request import LogRequest
from tracker.core.validation import validate

Watch = Generator[Sequence[Job], None, None]
"""A watch yields some jobs several times a second, and last when they are all over."""


class Watching(ReadingLogs):
    def as_completed(
        self, jobs: Jobs, /, *, timeout: Duration | None = None
    ) -> Generator[Job, None, None]:
        """Yield each of the jobs once, as soon as it has ended in any way and its cleanup is over.

        If no daemon is running, the daemon's work goes on in the background, even while you deal
        with a job. Leaving the loop ends that, and leaves the jobs alone. Raise `WaitTimeoutError`
        if a job is still live when `timeout` has passed since this call.
        """
        return _newly_over(self._watch(self._jobs(jobs), timeout))

    def follow(
        self,
        job: JobRef,
        /,
        *,
        tail: int | None = None,
        hooks: bool = False,
        timeout: Duration | None = None,
    ) -> Generator[str, None, None]:
        """Yield a job's output and errors in pieces as they appear, until the job has ended.

        `tail` leaves out all but the last lines of what is there already. This method waits as
        `as_completed` does. Raise `TrackerError` at the end if the output cannot be read.
        """
        request = validate(LogRequest, {"tail": tail, "hooks": hooks}, noun="option")
        return self._new_output(self._watch(self._jobs(self.get(job)), timeout), request)

    def _watch(self, jobs: Sequence[Job], timeout: Duration | None) -> Watch:
        """Return a watch, which begins when it is first read. `close` ends it at the latest."""
        from tracker.daemon import waiting
        from tracker.daemon.background_wait import BackgroundWait

        wait = partial(waiting.wait, self._context, [job.id for job in jobs])
        background = BackgroundWait(wait, waiting.Patience(as_timeout(timeout)))
        self._watches.add(background)

        def watch() -> Watch:
            warn_of_obstacles = remarks.during_a_wait(self._context)
            with closing(iter(background)) as states:
                for latest in states:
                    warn_of_obstacles(latest)
                    yield latest
            remarks.after_a_wait(self._context, [job.id for job in jobs])

        return watch()

    def _new_output(self, watch: Watch, request: LogRequest) -> Generator[str, None, None]:
        from tracker.logs.growing_logs import GrowingLogs

        logs = GrowingLogs(self._context, hooks=request.hooks, last_lines=request.tail)
        # A piece may end in the middle of a character, so each file has a decoder of its own.
        new_decoder = partial(codecs.getincrementaldecoder("utf-8"), "replace")
        decoders = defaultdict[bool, codecs.IncrementalDecoder](new_decoder)
        with closing(watch):
            for (job,) in watch:
                for piece in logs.read_new([job]):
                    yield decoders[piece.is_errors].decode(piece.data)
        if not logs.has_read(job):  # This call says why, unless the job had no output.
            yield self.logs(job.id, tail=request.tail, hooks=request.hooks)


def _newly_over(watch: Watch) -> Generator[Job, None, None]:
    from tracker.daemon.waiting import is_over

    seen: set[int] = set()
    with closing(watch):
        for jobs in watch:
            over = [job for job in jobs if job.id not in seen and is_over(job)]
            seen.update(job.id for job in over)
            yield from sorted(over, key=lambda job: job.ended_at or job.created_at)
