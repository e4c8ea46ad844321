"""This module has what the plugins share: their settings, and their way of opening the tracker."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Protocol

from tracker import Job, Tracker, TrackerError

_OPENING = threading.Lock()
"""The first thread to open a new database sets it up, which two threads cannot do at once."""


class Worker(Protocol):
    """These are the parts of Harvester's `WorkSpec` that the plugins use."""

    workerID: int
    batchID: str | None
    nCore: int | None
    creationTime: datetime | None
    """Harvester's times are in UTC, and have no time zone."""

    def get_access_point(self) -> str: ...

    def set_log_file(self, log_type: str, stream: str) -> None: ...


class Plugin:
    """Harvester makes a plugin for each use, and calls it from any thread, so it keeps no state."""

    cluster: str | None = None
    config: str | None = None
    trackerTimeout: float | str = 60

    def __init__(self, **settings: Any) -> None:
        """Keep each setting as an attribute, where Harvester reads some, such as `checkTimeout`."""
        vars(self).update(settings)

    @contextmanager
    def _open(self) -> Iterator[Tracker]:
        with _OPENING:
            tracker = Tracker.open(self.config)
        with tracker:
            yield tracker


def describe_job(job: Job) -> str:
    """Return the job's state and the scheduler's words for it, as a message for Harvester."""
    why = f"exit code {job.exit_code}" if job.exit_code else job.reason
    state = f"{job.state} ({why})" if why else job.state
    return f"tracker job {job.id} is {state}" + (f": {job.detail}" if job.detail else "")


def describe_error(error: Exception) -> str:
    is_for_users = isinstance(error, TrackerError | OSError)
    return str(error) if is_for_users else f"{type(error).__name__}: {error}"
