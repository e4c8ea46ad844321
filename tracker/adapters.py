"""These names are public, for a scheduler's adapter that lives in another package.

docs/adding-a-scheduler.md has a worked example.
"""

from tracker.core.records import Accepted, Phase, Rejected, SchedulerRecord, TryLater, Unclear
from tracker.core.states import Action
from tracker.core.validation import Argv, Strict
from tracker.jobfiles.wrapper import SchedulerVariables
from tracker.schedulers.base import ActionFailure, NativeOptions, QueryFailedError, Submission
from tracker.schedulers.commands import ActionCommand, CommandScheduler, CommandSettings
from tracker.schedulers.exit_status import with_exit_code
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.responses import SubmitRule, classify_submission

__all__ = [
    "Accepted",
    "Action",
    "ActionCommand",
    "ActionFailure",
    "Argv",
    "CommandScheduler",
    "CommandSettings",
    "IdFormat",
    "NativeOptions",
    "Phase",
    "QueryFailedError",
    "Rejected",
    "SchedulerRecord",
    "SchedulerVariables",
    "Strict",
    "Submission",
    "SubmitRule",
    "TryLater",
    "Unclear",
    "classify_submission",
    "with_exit_code",
]
