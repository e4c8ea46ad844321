"""This module reads jobs' output files as they grow."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.public import Job
from tracker.core.states import State
from tracker.hosts.base import Host, HostDownError
from tracker.hosts.operations import Read
from tracker.hosts.streams import open_each
from tracker.logs import log_lines, output_paths
from tracker.logs.log_files import unreadable

_BLOCK = 2**20
_REMOTE_SECONDS, _OUTAGE_SECONDS = 1, 5
"""Another machine is asked this often about jobs that have not changed, or while it is down."""


class Piece(NamedTuple):
    """A piece is some new bytes of one file. It may end in the middle of a line."""

    job: Job
    is_errors: bool
    data: bytes


class GrowingLogs:
    """This class remembers how much of each output file it has read.

    With `last_lines`, it reads only that many lines of what is there when it first looks.
    """

    def __init__(
        self, context: Context, *, hooks: bool = False, last_lines: int | None = None
    ) -> None:
        self._context, self._hooks, self._last_lines = context, hooks, last_lines
        self._offsets: dict[PurePath, int] = {}
        self._seen: dict[int, Job] = {}
        self._found: set[int] = set()
        self._next_read: dict[str, float] = {}
        self.problems: dict[int, str] = {}
        """These messages say why a job's files could not be read at the last try."""

    def has_read(self, job: Job) -> bool:
        """Return whether a file of the job has been found, and could be read to its end."""
        return job.id in self._found and job.id not in self.problems

    def read_new(self, jobs: Sequence[Job]) -> Iterator[Piece]:
        """Yield what the jobs, or their hooks, wrote since the previous call.

        A file that cannot be read does not end a wait, so the error is only kept in `problems`.
        """
        now = time.monotonic()
        resting = {cluster for cluster, due in self._next_read.items() if now < due}
        for job in jobs:
            may_write = len(jobs) == 1 or job.state is State.RUNNING or (self._hooks and job.stage)
            if (may_write and job.cluster not in resting) or job != self._seen.get(job.id):
                yield from self._read_job(job)
                self._seen[job.id] = job

    def _read_job(self, job: Job) -> Iterator[Piece]:
        host = self._context.host_of(job.cluster)
        host = host.local if self._hooks else host
        self.problems.pop(job.id, None)
        pause = _REMOTE_SECONDS
        try:
            for path, is_errors in self._files(job).items():
                with suppress(FileNotFoundError):
                    if self._last_lines is not None and job.id not in self._seen:
                        self._skip_to_last_lines(host, path, self._last_lines)
                    yield from (Piece(job, is_errors, data) for data in self._read(host, path))
                    self._found.add(job.id)
        except OSError as error:
            self.problems[job.id] = unreadable(job, error)
        except HostDownError as error:
            self.problems[job.id] = f"cannot read the output of job {job.id}: {error}"
            pause = _OUTAGE_SECONDS
        if host.is_remote:
            self._next_read[job.cluster] = time.monotonic() + pause

    def _files(self, job: Job) -> dict[PurePath, bool]:
        """Return each of the job's files, with whether it is a separate one for errors."""
        if self._hooks:
            return dict.fromkeys(output_paths.of_hooks(self._context, [job])[0], False)
        if (files := output_paths.locate(self._context, job)) is None:
            return {}
        return {files.output: False} | ({files.error: True} if files.error else {})

    def _skip_to_last_lines(self, host: Host, path: PurePath, count: int) -> None:
        ((_, open_file),) = open_each(host, [str(path)])
        self._offsets.setdefault(path, log_lines.start_of_last_lines(open_file().stream, count))

    def _read(self, host: Host, path: PurePath) -> Iterator[bytes]:
        while True:
            offset = self._offsets.get(path, 0)
            content = host.do(Read(path, _BLOCK, offset))
            is_rewritten = content.size < offset  # A requeued job does this.
            self._offsets[path] = 0 if is_rewritten else offset + len(content.data)
            if content.data:
                yield content.data
            if len(content.data) < _BLOCK and not is_rewritten:
                return
