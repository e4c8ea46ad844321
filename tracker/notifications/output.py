"""This module reads the end of a failed job's output, for the notifiers that ask for it."""

from contextlib import suppress

from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.core.public import Job
from tracker.logs import log_lines
from tracker.logs.log_files import Logs


def last_lines(context: Context, job: Job, count: int) -> list[str] | None:
    """Return the last lines of the job's error file, or of its output if that has none.

    Return None if they cannot be read, which must not hold up a notification.
    """
    with suppress(OSError, TrackerError):
        ((_, files),) = Logs(context).of_each([job])
        if not isinstance(files, str):
            tails = (log_lines.select(f.open().stream, tail=count, grep=None) for f in files[::-1])
            return list(map(log_lines.without_redraws, next(filter(None, map(list, tails)), ())))
    return None
