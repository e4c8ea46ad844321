"""This module has the methods of `Tracker` that read the output of jobs."""

from collections.abc import Iterable
from typing import Unpack, overload

from tracker.api import remarks
from tracker.api.base import Base
from tracker.api.options import JobRef, Jobs, LogOptions
from tracker.core.errors import TrackerError
from tracker.core.request import LogRequest
from tracker.core.validation import validate


class ReadingLogs(Base):
    @overload
    def logs(self, jobs: JobRef, /, **options: Unpack[LogOptions]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def logs(self, jobs: Iterable[JobRef], /, **options: Unpack[LogOptions]) -> list[str]: ...
    def logs(self, jobs: Jobs, /, **options: Unpack[LogOptions]) -> str | list[str]:
        """Return a job's output as it is now, or a list with that of each job.

        A separate error file comes after the output, unless `only` chooses one of the two. The text
        is empty if the job has not started. If the output is lost or cannot be read, raise
        `TrackerError`; with several jobs, warn instead, so that the others' output is returned.
        """
        from tracker.logs.log_files import Logs, read_each

        request, selection = validate(LogRequest, options, noun="option"), self._select(jobs)
        logs = Logs(self._context, request.hooks, request.attempt)
        found = list(read_each(logs, self._load(selection.ids), request))
        problems = [problem for _, problem in found if problem]
        if selection.is_one and problems:
            raise TrackerError(problems[0])
        remarks.warn([*logs.warnings, *problems])
        return found[0][0] if selection.is_one else [text for text, _ in found]
