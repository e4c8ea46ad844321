"""What reporters are told about a transition, and the topics by which they choose transitions."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

from tracker.core.job import JobSnapshot
from tracker.core.notifications import Notification
from tracker.core.records import Allocation
from tracker.core.states import Reason, Stage, State

HANDSHAKE = "handshake"
"""The topic of the tracker's own hold and release. Any other transition's is the state it enters.
"""


@dataclass(slots=True, kw_only=True)
class Report:
    """A transition, with a copy of every fact that a later transition may change.

    It is stored as JSON, so a new field needs a default. It must not be changed, but is not frozen,
    because that would make it five times slower to create.
    """

    event: str
    from_state: State
    state: State
    at: datetime
    reason: Reason | None = None
    detail: str | None = None
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    stage: Stage | None = None
    is_handshake: bool = False
    attempt: int = 0
    native_id: str | None = None
    submitted_at: datetime | None = None
    first_started_at: datetime | None = None
    runs: int = 0
    hosts: str | None = None
    time_limit_seconds: int | None = None
    allocation: Mapping[str, Any] | None = None
    """The fields of the run's `Allocation` that are known."""
    run_began: datetime | None = None
    """When the run began that this transition starts, suspends, resumes or ends."""
    was_in_a_run: bool = False
    is_in_a_run: bool = False
    remarks: Mapping[str, str] | None = None
    """The text that was left by the verification that led to this end."""
    notification: Notification | None = None
    """A report that has this is not about a transition. Its event is the notification's kind."""

    @property
    def given(self) -> Allocation:
        return Allocation(**self.allocation or {})

    @classmethod
    def of(cls, event: str, before: JobSnapshot, job: JobSnapshot) -> Self:
        """Describe the transition by which an event changed `before` into `job`."""
        attempt = job.latest
        was_in_a_run = before.in_a_run
        return cls(
            event=event,
            from_state=before.state,
            state=job.state,
            at=job.changed_at,
            reason=job.reason,
            detail=job.detail,
            exit_code=attempt.exit_code if attempt and event == "retry" else job.exit_code,
            started_at=job.started_at,
            ended_at=job.ended_at,
            stage=job.stage,
            is_handshake=topic(event, before, job) == HANDSHAKE,
            attempt=attempt.number if attempt else 0,
            native_id=attempt.native_id if attempt else None,
            submitted_at=(attempt.queued_at or attempt.submitted_at) if attempt else None,
            first_started_at=attempt.started_at if attempt else None,
            runs=attempt.runs if attempt else 0,
            hosts=attempt.hosts if attempt else None,
            time_limit_seconds=attempt.time_limit_seconds if attempt else None,
            allocation=_known_of(attempt.allocation) if attempt else None,
            run_began=(before if was_in_a_run else job).started_at,
            was_in_a_run=was_in_a_run,
            is_in_a_run=job.in_a_run,
            remarks=before.verdict.remarks if before.verdict else None,
        )


class Ending(NamedTuple):
    """How an attempt ended."""

    job_id: int
    native_id: str
    own_id: str | None
    at: datetime
    state: State
    reason: Reason | None


@lru_cache(maxsize=256)
def _known_of(allocation: Allocation) -> Mapping[str, Any] | None:
    return {name: it for name, it in allocation._asdict().items() if it is not None} or None


def topic(event: str, before: JobSnapshot, job: JobSnapshot) -> str:
    """Return the topic under which a transition is reported."""
    reason = before.reason if event == "release" else job.reason
    return HANDSHAKE if reason is Reason.HANDSHAKE or event == "withdraw" else str(job.state)
