"""This module shows a person who waits for jobs how far their uploads and downloads are.

It learns everything from the database, so it makes no difference which process does the work.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from tracker.context import Context
from tracker.core.public import Job, Progress
from tracker.status import transfers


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
