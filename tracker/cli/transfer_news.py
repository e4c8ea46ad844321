"""This module tells a person who waits for jobs about their uploads and downloads.

It learns everything from the database, so it makes no difference which process does the work.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from tracker.cli.output import one_line
from tracker.cli.session import say
from tracker.context import Context
from tracker.core.public import Job, Progress
from tracker.status import transfers
from tracker.status.progress import STEPS

_MAX_FAULTS = 10
_FAULT_CHECK_SECONDS = 1


def bars(context: Context, jobs: Sequence[Job]) -> Table:
    """Return a line with a bar for each running transfer of these jobs."""
    lines = Table.grid(padding=(0, 1))
    for transfer in transfers.running(context, {job.id for job in jobs}):
        bar = ProgressBar(total=transfer.total, completed=transfer.done, width=20)
        lines.add_row(" ", bar, str(transfer))
    return lines


@contextmanager
def with_bars(context: Context, progress: Progress) -> Iterator[Progress]:
    """Yield a function that calls `progress`, and on a terminal draws bars while there are any."""
    if not sys.stderr.isatty():
        yield progress
        return
    # A job's output must be printed as it is, so the display does not take the streams over.
    live = Live(
        console=Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )

    def draw(jobs: Sequence[Job]) -> None:
        progress(jobs)
        if (lines := bars(context, jobs)).row_count:
            live.start()
            live.update(lines, refresh=True)
        else:
            live.stop()

    try:
        yield draw
    finally:
        live.stop()


class FaultWatch:
    """A wait says why it does not end, if a transfer fails or a download has no match."""

    def __init__(self, context: Context) -> None:
        self._context, self._next_check = context, time.monotonic() + _FAULT_CHECK_SECONDS
        self._told: set[str] = set()
        self._has_told_of_no_match = False

    def tell(self, jobs: Sequence[Job]) -> None:
        if time.monotonic() < self._next_check or len(self._told) >= _MAX_FAULTS:
            return
        self._next_check = time.monotonic() + _FAULT_CHECK_SECONDS
        for fault in transfers.failing(self._context, {job.id for job in jobs})[:1]:
            if fault.error not in self._told:
                self._told.add(fault.error)
                why = one_line(fault.error).rstrip(".")
                say(f"Job {fault.job_id} waits, since {STEPS[fault.step]}: {why}.")
        lacking = (j for j in jobs if not j.state.ended and transfers.lacks_a_match(j.detail))
        if not self._has_told_of_no_match and (job := next(lacking, None)):
            self._has_told_of_no_match = True
            say(f"Job {job.id} waits, since {job.detail}.")
