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
from tracker.store import transfers as stored

_MAX_WARNINGS = 10
_FAULT_CHECK_SECONDS = 1


def bars(context: Context, jobs: Sequence[Job]) -> Table:
    """Return a line with a bar for each running transfer of these jobs."""
    lines = Table.grid(padding=(0, 1))
    for transfer in transfers.running(context, {job.id for job in jobs}):
        bar = ProgressBar(total=transfer.total, completed=transfer.done, width=20)
        lines.add_row(" ", bar, str(transfer))
    return lines


@contextmanager
def passing_bars(context: Context) -> Iterator[Progress]:
    """Yield a function that draws the bars on a terminal, and takes no room without any."""
    live = Live(console=Console(stderr=True), transient=True, auto_refresh=False)

    def draw(jobs: Sequence[Job]) -> None:
        if sys.stderr.isatty() and (lines := bars(context, jobs)).row_count:
            live.start()
            live.update(lines, refresh=True)
        else:
            live.stop()

    try:
        yield draw
    finally:
        live.stop()


class FaultWatch:
    """A transfer that fails is tried again for ever, so a wait says why it does not end."""

    def __init__(self, context: Context) -> None:
        self._context, self._next_check = context, time.monotonic() + _FAULT_CHECK_SECONDS
        self._told: set[str] = set()

    def tell(self, jobs: Sequence[Job]) -> None:
        if time.monotonic() < self._next_check or len(self._told) >= _MAX_WARNINGS:
            return
        self._next_check = time.monotonic() + _FAULT_CHECK_SECONDS
        for fault in transfers.failing(self._context, {job.id for job in jobs})[:1]:
            if fault.error not in self._told:
                self._told.add(fault.error)
                why = one_line(fault.error).rstrip(".")
                say(f"Job {fault.job_id} waits, since {STEPS[fault.step]}: {why}.")


def warn(context: Context, ended: Sequence[Job]) -> None:
    """Print what did not go as expected in the downloads of these jobs."""
    with context.database.read() as connection:
        warnings = stored.warnings(connection, [job.id for job in ended])
    for job_id, text in warnings[:_MAX_WARNINGS]:
        say(f"Warning: in the download of job {job_id}, {text}.")
    if more := warnings[_MAX_WARNINGS:]:
        say(f"There are {len(more):,} more such warnings, as in `tracker show {more[0][0]}`.")
