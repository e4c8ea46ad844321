"""The tracker runs batch jobs from submission to end, and keeps their history in SQL.

Only the names that this module and `tracker.adapters` export are public. The other modules inside
the package may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tracker.core.errors import (
    CallError,
    InputError,
    JobNotFoundError,
    TrackerError,
    WaitTimeoutError,
)
from tracker.core.public import Adopted, ClusterHealth, Job, Replayed, Stats, Transition
from tracker.core.states import Reason, State

if TYPE_CHECKING:
    from tracker.api import Tracker
    from tracker.api.executing import executor, future
    from tracker.core.advice import Advice
    from tracker.core.usage import RunUsage
    from tracker.functions.executor import JobExecutor
    from tracker.functions.future import JobFuture

__all__ = [
    "Adopted",
    "Advice",
    "CallError",
    "ClusterHealth",
    "InputError",
    "Job",
    "JobExecutor",
    "JobFuture",
    "JobNotFoundError",
    "Reason",
    "Replayed",
    "RunUsage",
    "State",
    "Stats",
    "Tracker",
    "TrackerError",
    "Transition",
    "WaitTimeoutError",
    "executor",
    "future",
]

_IMPORTED_ON_FIRST_USE = {
    "Advice": "tracker.core.advice",
    "JobExecutor": "tracker.functions.executor",
    "JobFuture": "tracker.functions.future",
    "RunUsage": "tracker.core.usage",
    "Tracker": "tracker.api",
    "executor": "tracker.api.executing",
    "future": "tracker.api.executing",
}
"""These would slow the start of `tracker --help` and of supervisors."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _IMPORTED_ON_FIRST_USE:
            raise AttributeError(f"module 'tracker' has no attribute {name!r}")
        return getattr(import_module(_IMPORTED_ON_FIRST_USE[name]), name)
