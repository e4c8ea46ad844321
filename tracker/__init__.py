"""The tracker runs batch jobs from submission to end, and keeps their history in SQL.

Only the names that this module exports are public. The modules inside the package may change in any
release.
"""

from typing import TYPE_CHECKING

from tracker.core.errors import InputError, JobNotFoundError, TrackerError, WaitTimeoutError
from tracker.core.public import Adopted, ClusterHealth, Job, Replayed, Stats, Transition
from tracker.core.states import Reason, State

if TYPE_CHECKING:
    from tracker.api import Tracker

__all__ = [
    "Adopted",
    "ClusterHealth",
    "InputError",
    "Job",
    "JobNotFoundError",
    "Reason",
    "Replayed",
    "State",
    "Stats",
    "Tracker",
    "TrackerError",
    "Transition",
    "WaitTimeoutError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # `Tracker` is imported on first use, so that `tracker --help` and supervisors start fast.
        if name != "Tracker":
            raise AttributeError(f"module 'tracker' has no attribute {name!r}")
        from tracker.api import Tracker

        return Tracker
