"""Events, and the scratch copy of a job on which their consequences are recorded."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from tracker.core.job import JobSnapshot, Wish
from tracker.core.reports import Report
from tracker.core.states import Action, EffectStatus, Hook, Reason, State

TRACKER = "tracker"
"""The actor of whatever no person asked for."""

Trigger = Literal[
    "submit", "hold", "release", "start", "requeue", "finish", "fail", "cancel", "retry"
]
InternalTrigger = Literal["wish", "grant", "give_up", "admit", "prepared", "cleaned"]
"""These leave the state as it is, and no history."""


class Event(NamedTuple):
    name: Trigger | InternalTrigger
    reason: Reason | None = None
    detail: str | None = None
    at: datetime | None = None
    """When it happened, if not just now."""
    actor: str = TRACKER
    exit_code: int | None = None
    hosts: str | None = None
    wish: Wish | None = None
    """For a `wish` event: the one that replaces the job's own. None withdraws it."""


class HistoryEntry(NamedTuple):
    """A row of history."""

    event: str
    from_state: State
    to_state: State
    reason: Reason | None
    detail: str | None
    actor: str
    occurred_at: datetime


@dataclass(slots=True)
class NewEffect:
    action: Action
    status: EffectStatus = EffectStatus.WAITING


@dataclass(slots=True)
class BaseJobUpdate:
    """One job on its way from `base`, as it was read, to `job`, as it will be written."""

    base: JobSnapshot
    now: datetime
    actor: str = TRACKER
    """Who is behind the events that do not say."""
    job: JobSnapshot = field(init=False)
    state: str = field(init=False)
    """The machine's handle on the job. Everyone else reads `job.state`."""
    history: list[HistoryEntry] = field(default_factory=list)
    effects: list[NewEffect] = field(default_factory=list)
    hooks: list[Hook] = field(default_factory=list)
    reports: list[tuple[str, Report]] = field(default_factory=list)
    """Each with its target."""
    before: JobSnapshot = field(init=False)
    """The job as the present event found it."""
    settled: EffectStatus | None = None
    """What became of the effect that was waiting for the scheduler when the job was read."""

    def __post_init__(self) -> None:
        self.job = self.before = self.base
        self.state = self.base.state.value

    @property
    def changed(self) -> bool:
        return self.job != self.base
