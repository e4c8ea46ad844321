"""This module prints jobs' output files as they grow."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import TextIO

from tracker.cli import log_lines, log_printer
from tracker.context import Context
from tracker.core.public import Job
from tracker.core.states import State
from tracker.engine import output_paths
from tracker.hosts.base import Host
from tracker.hosts.operations import Read
from tracker.hosts.streams import open_each
from tracker.system.files import describe

_BLOCK = 2**20


class Tail:
    """A tail remembers how much of each output file it has printed.

    With `last_lines`, it prints only that many lines of what is there when it first looks. With
    `has_headings`, it says whose output follows whenever that changes.
    """

    def __init__(
        self,
        context: Context,
        *,
        hooks: bool = False,
        last_lines: int | None = None,
        has_headings: bool = False,
    ) -> None:
        self._context = context
        self._hooks, self._last_lines, self._has_headings = hooks, last_lines, has_headings
        self._offsets: dict[PurePath, int] = {}
        self._seen: dict[int, Job] = {}
        self._found: set[int] = set()
        self._printing: int | None = None
        self._ends_a_line = True
        self.problems: dict[int, str] = {}
        """These messages say why a job's files could not be read at the last try."""

    def has_read(self, job: Job) -> bool:
        """Return whether a file of the job has been found, and could be read to its end."""
        return job.id in self._found and job.id not in self.problems

    def print_new_output(self, jobs: Sequence[Job]) -> None:
        """Print what the jobs, or their hooks, wrote since the previous call.

        A file that cannot be read does not end a wait, so the error is only kept in `problems`.
        """
        for job in jobs:
            may_write = len(jobs) == 1 or job.state is State.RUNNING or (self._hooks and job.stage)
            if may_write or job != self._seen.get(job.id):
                self._print_job(job)
                self._seen[job.id] = job

    def _print_job(self, job: Job) -> None:
        host = self._context.host_of(job.cluster)
        host = host.local if self._hooks else host
        self.problems.pop(job.id, None)
        try:
            for path, stream in self._streams(job).items():
                with suppress(FileNotFoundError):
                    if self._last_lines is not None and job.id not in self._seen:
                        self._skip_to_last_lines(host, path, self._last_lines)
                    self._copy(job, host, path, stream)
                    self._found.add(job.id)
        except OSError as error:
            if error.filename is None:  # The error is about our own output.
                raise
            self.problems[job.id] = f"cannot read the output of job {job.id}: {describe(error)}"

    def _streams(self, job: Job) -> dict[PurePath, TextIO]:
        if self._hooks:
            return dict.fromkeys(output_paths.of_hooks(self._context, [job])[0], sys.stdout)
        if (files := output_paths.locate(self._context, job)) is None:
            return {}
        for_errors = sys.stdout if self._has_headings else sys.stderr
        return {files.output: sys.stdout} | ({files.error: for_errors} if files.error else {})

    def _skip_to_last_lines(self, host: Host, path: PurePath, count: int) -> None:
        ((_, open_file),) = open_each(host, [str(path)])
        self._offsets.setdefault(path, log_lines.start_of_last_lines(open_file().stream, count))

    def _copy(self, job: Job, host: Host, path: PurePath, stream: TextIO) -> None:
        while True:
            offset = self._offsets.get(path, 0)
            content = host.do(Read(path, _BLOCK, offset))
            is_rewritten = content.size < offset  # A requeued job does this.
            self._offsets[path] = 0 if is_rewritten else offset + len(content.data)
            if content.data:
                self._write(job, content.data, stream)
            if len(content.data) < _BLOCK and not is_rewritten:
                return

    def _write(self, job: Job, data: bytes, stream: TextIO) -> None:
        if self._has_headings and self._printing != job.id:
            stream.write("" if self._ends_a_line else "\n")
            title = f"Job {job.id}: {log_printer.name_of(job)}"
            log_printer.print_heading(title, is_first=self._printing is None)
        self._printing, self._ends_a_line = job.id, data.endswith(b"\n")
        stream.buffer.write(data)
        stream.flush()
