"""A job as the rules see it: everything that can change during its life, and nothing else.

A transition copies a job several times, so these are tuples, which copy faster than dataclasses.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple, TypedDict, Unpack

from tracker.core.policy import PLAIN, Policy
from tracker.core.records import UNKNOWN_ALLOCATION, Allocation
from tracker.core.spec import Spec
from tracker.core.states import Action, Outcome, Reason, Stage, State
from tracker.core.tuples import quick_to_copy

Targets = Mapping[str, tuple[str, ...]]
"""The reporters that are told about a job, each with the topics that it wants."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """How a job ended, before that is final. It is stored, so a new field needs a default."""

    state: State
    reason: Reason | None
    detail: str
    exit_code: int | None
    ended_at: datetime
    heard_at: datetime
    """When the tracker learnt that the job had ended."""
    remarks: Mapping[str, str] | None = None
    """Text that a source's verification leaves for that source's reporters."""
    is_verified: bool = False
    """True if the verdict will not change, and the job waits only for its downloads."""
    notes: tuple[str, ...] = ()
    """What a verification wants in the job's history."""


class Wish(NamedTuple):
    """A cancel, hold or release that is wanted from the scheduler, until a poll confirms it."""

    action: Action
    reason: Reason
    actor: str
    sent: bool = False
    """True once a try of the command may have reached the scheduler, and was not refused."""


@quick_to_copy
class Attempt(NamedTuple):
    """One submission of a job. Its token is committed before the scheduler hears of it."""

    number: int
    token: str
    opened_at: datetime
    realm: str = ""
    """Where `native_id` is unique, if the scheduler has several such places, as with `sbatch -M`.
    """
    native_id: str | None = None
    in_flight: bool = False
    """True while the scheduler may have this attempt although no native id is stored."""
    submitted_at: datetime | None = None
    queued_at: datetime | None = None
    """The submit time that the scheduler first reported."""
    time_limit_seconds: int | None = None
    runs: int = 0
    hosts: str | None = None
    started_at: datetime | None = None
    doubt_since: datetime | None = None
    """When the job first seemed to be over, while there is still no verdict that can be believed.
    """
    suspected: Reason | None = None
    """What interrupted the run, while it is not known whether the scheduler will requeue it.

    For a submission that is in flight, `rejected` means that the response sounded like a refusal,
    and `lost` that it was made after a backup, and so may have ended already.
    """
    outcome: Outcome | None = None
    exit_code: int | None = None
    ended_at: datetime | None = None
    watch_until: datetime | None = None
    """An abandoned submission may still reach the queue until this time."""
    uid: str | None = None
    """The user id of the job's owner, or None if that is our own user."""
    verdict: Verdict | None = None
    """The scheduler's verdict, while the job waits for verification or for its downloads."""
    allocation: Allocation = UNKNOWN_ALLOCATION
    """This field must stay the last, because the store spreads it over several columns."""

    @property
    def time_limit(self) -> timedelta | None:
        return timedelta(seconds=self.time_limit_seconds) if self.time_limit_seconds else None


class TokenOwner(NamedTuple):
    """The attempt that a token was made for."""

    job_id: int
    native_id: str | None
    started_at: datetime | None
    is_open: bool
    is_cancelled: bool
    is_replaced: bool
    """True if the attempt was abandoned, or if a later one has taken or will take its place."""


class AttemptChanges(TypedDict, total=False):
    """The fields that `JobSnapshot.with_attempt` can change."""

    realm: str
    native_id: str | None
    in_flight: bool
    submitted_at: datetime | None
    queued_at: datetime | None
    time_limit_seconds: int | None
    runs: int
    hosts: str | None
    started_at: datetime | None
    doubt_since: datetime | None
    suspected: Reason | None
    outcome: Outcome | None
    exit_code: int | None
    ended_at: datetime | None
    watch_until: datetime | None
    verdict: Verdict | None
    allocation: Allocation


@quick_to_copy
class JobSnapshot(NamedTuple):
    """The parts of a job that change, as they were at one version of its row."""

    id: int
    version: int
    cluster: str
    state: State
    changed_at: datetime
    reason: Reason | None = None
    detail: str | None = None
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    deferrals: int = 0
    not_before: datetime | None = None
    stage: Stage | None = None
    retries_used: int = 0
    array_id: int | None = None
    array_index: int | None = None
    policy: Policy = PLAIN
    targets: Targets | None = None
    wish: Wish | None = None
    latest: Attempt | None = None
    spec: Spec | None = None
    """The spec is loaded only if the job's retries raise its memory or its time limit."""

    @property
    def attempt(self) -> Attempt:
        """Return the latest attempt, for callers who know that there is one."""
        if self.latest is None:
            raise LookupError(f"job {self.id} has no attempt")
        return self.latest

    @property
    def has_open_attempt(self) -> bool:
        return self.latest is not None and self.latest.outcome is None

    @property
    def in_flight(self) -> bool:
        return self.latest is not None and self.latest.in_flight

    @property
    def verdict(self) -> Verdict | None:
        return self.latest.verdict if self.latest else None

    @property
    def suspended(self) -> bool:
        return self.state is State.HELD and self.reason is Reason.SUSPENDED

    @property
    def in_a_run(self) -> bool:
        """Return whether a run has begun and not ended. A suspended job is held, but in a run."""
        return self.state is State.RUNNING or self.suspended

    @property
    def past_runs(self) -> int:
        """Return how many of this attempt's runs are over."""
        return self.attempt.runs - self.in_a_run

    @property
    def has_retries_left(self) -> bool:
        """Return whether a failure could lead to another attempt, if its reason is a fit one."""
        return self.retries_used < self.policy.retries and not self.wants(Action.CANCEL)

    @property
    def detail_explains_cancel(self) -> bool:
        """Return whether the job is being cancelled for a cause that its `detail` explains."""
        return self.wish is not None and self.wish.reason in (Reason.REJECTED, Reason.UPSTREAM)

    def wants(self, action: Action) -> bool:
        """Return whether the job has a wish for this action."""
        return self.wish is not None and self.wish.action is action

    def with_attempt(self, **changes: Unpack[AttemptChanges]) -> "JobSnapshot":
        """Return a copy of the job in which some fields of its latest attempt are changed."""
        return self._replace(latest=self.attempt._replace(**changes))
