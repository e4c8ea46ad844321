"""This module prints a job's output files as they grow."""

import sys
from pathlib import PurePath
from typing import BinaryIO

from tracker.context import Context
from tracker.core.public import Job
from tracker.engine import output_paths
from tracker.hosts.base import Host
from tracker.hosts.operations import Read
from tracker.system.files import describe

_BLOCK = 2**20


class Tail:
    """A tail remembers how much of each output file it has printed."""

    def __init__(self, context: Context, *, hooks: bool = False) -> None:
        self._context = context
        self._hooks = hooks
        self._offsets: dict[PurePath, int] = {}
        self.paths: list[PurePath] = []
        """These are the files that the latest call of `print_new_output` looked for."""
        self.problem: str | None = None
        """This message says why that call could not read them."""

    @property
    def found(self) -> bool:
        """Return whether any output file has been found so far."""
        return bool(self._offsets)

    def print_new_output(self, job: Job) -> None:
        """Print what the job, or its hooks, wrote since the previous call.

        A file that cannot be read does not end a wait, so the error is only kept in `problem`.
        """
        host, self.problem = self._context.host_of(job.cluster), None
        try:
            streams = self._streams(job)
            self.paths = list(streams)
            for path, stream in streams.items():
                self._copy(host.local if self._hooks else host, path, stream)
        except OSError as error:
            if error.filename is None:  # The error is about our own output.
                raise
            self.problem = f"cannot read the output of job {job.id}: {describe(error)}"

    def _streams(self, job: Job) -> dict[PurePath, BinaryIO]:
        if self._hooks:
            return dict.fromkeys(output_paths.of_hooks(self._context, job), sys.stdout.buffer)
        if (files := output_paths.locate(self._context, job)) is None:
            return {}
        errors = {files.error: sys.stderr.buffer} if files.error else {}
        return {files.output: sys.stdout.buffer} | errors

    def _copy(self, host: Host, path: PurePath, stream: BinaryIO) -> None:
        while True:
            offset = self._offsets.get(path, 0)
            try:
                content = host.do(Read(path, _BLOCK, offset))
            except FileNotFoundError:
                return
            is_rewritten = content.size < offset  # A requeued job does this.
            self._offsets[path] = 0 if is_rewritten else offset + len(content.data)
            stream.write(content.data)
            stream.flush()
            if len(content.data) < _BLOCK and not is_rewritten:
                return
