"""Events, and the uncommitted update on which their consequences are recorded."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from tracker.core.job import JobSnapshot, Wish
from tracker.core.reports import Report
from tracker.core.spec import Spec
from tracker.core.states import Action, EffectStatus, Hook, Reason, State
from tracker.core.usage import EndedRun, Usage

TRACKER = "tracker"
"""The actor of every event that no person asked for."""

Trigger = Literal[
    "submit",
    "hold",
    "release",
    "start",
    "requeue",
    "finish",
    "fail",
    "cancel",
    "retry",
    "withdraw",
]
"""The names of the events that change a job's state."""
InternalTrigger = Literal[
    "wish", "grant", "give_up", "admit", "prepared", "uploaded", "cleaned", "note"
]
"""The names of the events that leave the state as it is. Only a `note` adds to the history."""


class Event(NamedTuple):
    """Something that happened to a job, with the facts that the callbacks need."""

    name: Trigger | InternalTrigger
    reason: Reason | None = None
    detail: str | None = None
    at: datetime | None = None
    """When the event happened. None means now."""
    actor: str = TRACKER
    exit_code: int | None = None
    hosts: str | None = None
    wish: Wish | None = None
    """The wish with which a `wish` event replaces the job's own. None withdraws the job's wish."""
    spec: Spec | None = None
    """The spec that a `retry` gives the next attempt, if that has more memory or time."""
    usage: Usage | None = None
    """The figures of the run that the event ends, if the scheduler gave them with its news."""


class HistoryEntry(NamedTuple):
    """One transition, as a row of the job's history."""

    event: str
    from_state: State
    to_state: State
    reason: Reason | None
    detail: str | None
    actor: str
    occurred_at: datetime


@dataclass(slots=True)
class NewEffect:
    """A hold, release or cancel that is to be added to the outbox."""

    action: Action
    status: EffectStatus = EffectStatus.WAITING


@dataclass(slots=True)
class BaseJobUpdate:
    """Uncommitted changes to one job: `base` is the job as it was read, and `job` as it is now."""

    base: JobSnapshot
    now: datetime
    actor: str = TRACKER
    """The actor of the events that do not name one."""
    job: JobSnapshot = field(init=False)
    state: str = field(init=False)
    """The attribute that `transitions` reads and sets. All other code reads `job.state`."""
    history: list[HistoryEntry] = field(default_factory=list)
    effects: list[NewEffect] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    ended_runs: list[EndedRun] = field(default_factory=list)
    reports: list[tuple[str, Report]] = field(default_factory=list)
    """The reports to queue, each with its target."""
    before: JobSnapshot = field(init=False)
    """The job as it was just before the present event."""
    settled: EffectStatus | None = None
    """The new status of the effect that was waiting for the scheduler when the job was read."""
    record_digest: int = 0
    """The digest of the scheduler's record, if the job now agrees with it for good."""

    def __post_init__(self) -> None:
        self.job = self.before = self.base
        self.state = str(self.base.state)

    @property
    def changed(self) -> bool:
        return bool(self.history) or self.job != self.base
