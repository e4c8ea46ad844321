"""This module prints a job's output files as they grow."""

import os
import shutil
import sys
from pathlib import Path
from typing import BinaryIO

from tracker.context import Context
from tracker.core.public import Job
from tracker.engine import output_paths


class Tail:
    """A tail remembers how much of each output file it has printed."""

    def __init__(self, context: Context, *, hooks: bool = False) -> None:
        self._context = context
        self._hooks = hooks
        self._offsets: dict[Path, int] = {}
        self.paths: list[Path] = []
        """These are the files that the latest call of `print_new_output` looked for."""

    @property
    def found(self) -> bool:
        """Return whether any output file has been found so far."""
        return bool(self._offsets)

    def print_new_output(self, job: Job) -> None:
        """Print what the job, or its hooks, wrote since the previous call."""
        if self._hooks:
            streams = dict.fromkeys(output_paths.of_hooks(self._context, job), sys.stdout.buffer)
        elif files := output_paths.locate(self._context, job):
            streams = {files.output: sys.stdout.buffer}
            streams |= {files.error: sys.stderr.buffer} if files.error else {}
        else:
            streams = {}
        self.paths = list(streams)
        for path, stream in streams.items():
            self._copy(path, stream)

    def _copy(self, path: Path, stream: BinaryIO) -> None:
        try:
            file = path.open("rb")  # NFS may show new data only when a file is reopened.
        except FileNotFoundError:
            return
        with file:
            offset = self._offsets.get(path, 0)
            rewritten = os.fstat(file.fileno()).st_size < offset  # A requeued job does this.
            file.seek(0 if rewritten else offset)
            shutil.copyfileobj(file, stream)
            stream.flush()
            self._offsets[path] = file.tell()
