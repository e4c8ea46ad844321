"""This module gives a program, as Python's warnings, what the command line would say on stderr."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile

from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.core.public import Job, Progress
from tracker.core.python_spelling import in_python
from tracker.status import job_warnings, notifiers


def warn(messages: Iterable[str]) -> None:
    """Issue each message as a warning about the line that called the tracker."""
    for message in messages:
        own_frames = takewhile(_is_ours, inspect.stack(context=0))
        text = in_python(message.removeprefix("Warning: "))
        warnings.warn(text, stacklevel=len(list(own_frames)) + 1)


def _is_ours(record: inspect.FrameInfo) -> bool:
    return str(record.frame.f_globals.get("__name__")).startswith("tracker.")


def during_a_wait(context: Context, progress: Progress | None = None) -> Progress:
    """Return a function that warns of what holds the awaited jobs up, and calls `progress`."""
    from tracker.status.obstacles import ObstacleWatch

    obstacles = ObstacleWatch(context)

    def notice(jobs: Sequence[Job]) -> None:
        warn(obstacles.news(jobs))
        if progress:
            progress(jobs)

    return notice


def after_a_wait(context: Context, ids: Sequence[int]) -> None:
    """Give these jobs' warnings, and warn of any notification that the wait could not send."""
    with suppress(TrackerError):  # The wait has succeeded, so an outage now is no error.
        warn(job_warnings.of_jobs(context, ids))
        warn(notifiers.left_unsent(context))
