"""Copies a job's output to ours, as it grows."""

import os
import shutil
import sys
from pathlib import Path
from typing import BinaryIO

from tracker.core.views import Job
from tracker.duties import outputs
from tracker.duties.context import Context


class Tail:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._offsets: dict[Path, int] = {}
        self.files: outputs.Outputs | None = None

    @property
    def found(self) -> bool:
        return bool(self._offsets)

    def catch_up(self, job: Job) -> None:
        self.files = outputs.locate(self._context, job)
        if self.files:
            self._copy(self.files.output, sys.stdout.buffer)
            if self.files.error:
                self._copy(self.files.error, sys.stderr.buffer)

    def _copy(self, path: Path, stream: BinaryIO) -> None:
        try:
            file = path.open("rb")  # Afresh each time, or NFS would show us nothing new.
        except FileNotFoundError:
            return
        with file:
            offset = self._offsets.get(path, 0)
            rewritten = os.fstat(file.fileno()).st_size < offset  # As by a requeued job.
            file.seek(0 if rewritten else offset)
            shutil.copyfileobj(file, stream)
            stream.flush()
            self._offsets[path] = file.tell()
