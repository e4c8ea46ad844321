"""This module has what the plugins share: their settings, and their way of opening the tracker."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Protocol

from tracker import Job, Tracker, TrackerError

_DEFAULT_TIMEOUT_SECONDS = 60


class Worker(Protocol):
    """These are the parts of Harvester's `WorkSpec` that the plugins use.

    Under Harvester's RPC middleware, a worker and its times are proxies for objects on another
    machine, so only text and numbers may be passed to their methods.
    """

    workerID: int
    batchID: str | None
    nCore: int | None
    nativeExitCode: int | None
    creationTime: datetime | None
    """Harvester's times are in UTC, and have no time zone."""

    def get_access_point(self) -> str: ...

    def set_log_file(self, log_type: str, stream: str) -> None: ...


class Plugin:
    """Harvester makes a plugin for each use, and calls it from any thread, so it keeps no state."""

    cluster: str | None = None
    config: str | None = None
    submissionHost: str = "LOCAL"

    def __init__(self, **settings: Any) -> None:
        """Keep each setting as an attribute, where Harvester reads some, such as `checkTimeout`."""
        vars(self).update(settings)

    @property
    def _timeout(self) -> float:
        return number(vars(self), "trackerTimeout", _DEFAULT_TIMEOUT_SECONDS)

    def _open(self) -> Tracker:
        """Open the tracker. Raise `TrackerError` if a setting that all plugins have is wrong."""
        if self._timeout <= 0:
            raise TrackerError("the setting trackerTimeout must be a number of seconds above 0")
        for name in ("cluster", "config"):
            if not isinstance(given := getattr(self, name), str | os.PathLike | None):
                raise TrackerError(f"the setting {name} must be text, not {given!r}")
        return Tracker.open(self.config)


def number(settings: Mapping[str, Any], name: str, default: float = 0) -> float:
    """Return a setting that is a number, which may be written as text. An empty one is 0."""
    given = settings.get(name, default)
    with suppress(TypeError, ValueError):
        if math.isfinite(value := float(given or 0)):
            return value
    raise TrackerError(f"the setting {name} must be a number, not {given!r}")


def describe_job(job: Job) -> str:
    """Return the job's state and the scheduler's words for it, as a message for Harvester."""
    why = f"exit code {job.exit_code}" if job.exit_code else job.reason
    state = f"{job.state} ({why})" if why else job.state
    return f"tracker job {job.id} is {state}" + (f": {job.detail}" if job.detail else "")


def describe_error(error: Exception) -> str:
    is_for_users = isinstance(error, TrackerError | OSError)
    return str(error) if is_for_users else f"{type(error).__name__}: {error}"
