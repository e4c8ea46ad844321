"""Tells the files that an attempt has written from those that were there before it."""

from collections.abc import Sequence

from tracker.core.job import Attempt
from tracker.core.records import ExitFile


def threshold(attempt: Attempt, exits: Sequence[ExitFile]) -> int:
    """Return the Unix time before which a file cannot be this attempt's, or 0 if none is known.

    It is a whole second, since some file systems keep no finer time. A file's time may also lag
    behind the clock by a tick of the kernel.
    """
    began = min((file.started_at for file in exits), default=attempt.submitted_at)
    return int(began.timestamp() - 0.02) if began else 0


def warning(glob: str) -> str:
    return f"all that matches {glob!r} is older than this attempt, and may be left from before"
