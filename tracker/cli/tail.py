"""This module prints jobs' output files as they grow."""

import sys
from collections.abc import Sequence

from tracker.cli import log_printer
from tracker.core.public import Job
from tracker.logs.growing_logs import GrowingLogs


class Tail:
    """With `has_headings`, a tail says whose output follows whenever that changes."""

    def __init__(self, logs: GrowingLogs, *, has_headings: bool = False) -> None:
        self._logs, self._has_headings = logs, has_headings
        self._printing: int | None = None
        self._ends_a_line = True

    def print_new_output(self, jobs: Sequence[Job]) -> None:
        """Print what the jobs, or their hooks, wrote since the previous call."""
        for job, is_errors, data in self._logs.read_new(jobs):
            stream = sys.stderr if is_errors and not self._has_headings else sys.stdout
            if self._has_headings and self._printing != job.id:
                stream.write("" if self._ends_a_line else "\n")
                title = f"Job {job.id}: {log_printer.name_of(job)}"
                log_printer.print_heading(title, is_first=self._printing is None)
            self._printing, self._ends_a_line = job.id, data.endswith(b"\n")
            stream.buffer.write(data)
            stream.flush()
