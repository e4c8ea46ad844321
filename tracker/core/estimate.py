"""The rule that estimates how long a sweep has still to run."""

from collections.abc import Sequence
from datetime import datetime, timedelta

_FEWEST_STARTS = 3
"""Fewer starts than this say nothing about the pace at which jobs start."""


def time_left(
    *,
    now: datetime,
    typical_run: timedelta,
    running_since: Sequence[datetime],
    waiting: int,
    latest_starts: Sequence[datetime],
) -> timedelta | None:
    """Estimate the time until the last job ends, or return None if that depends on the queue.

    Long jobs are limited by how many run at once, and short ones by how quickly the scheduler
    starts them. Each limit gives an estimate, and the longer one counts.
    """
    rests = [max(typical_run - (now - start), timedelta(0)) for start in running_since]
    if not waiting:
        return max(rests, default=None)
    estimates = []
    if rests:
        estimates.append((sum(rests, timedelta(0)) + typical_run * waiting) / len(rests))
    if len(latest_starts) >= _FEWEST_STARTS:
        estimates.append((now - min(latest_starts)) / len(latest_starts) * waiting)
    return max(*estimates, typical_run) if estimates else None
