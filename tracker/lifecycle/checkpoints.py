"""Checkpoints, which say how far a job has got, and the rules that bring a job up to one.

A checkpoint is made whenever a job does something that must not be done twice, or that no
scheduler could tell of later. A job from a restored backup is taken through its checkpoints in
turn. The next poll then finds out the rest.
"""

from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from tracker.core.identity import ANYONE
from tracker.core.job import Attempt, JobSnapshot, Wish
from tracker.core.states import Hook, Outcome, Reason, Stage, State
from tracker.core.usage import EndedRun, RunOutcome
from tracker.lifecycle.events import TRACKER, Event, Trigger
from tracker.lifecycle.machine import JobUpdate

HOOKS = {Stage.PREPARING: Hook.PREPARE, Stage.CLEANING: Hook.CLEANUP}
"""The hook that a job runs in each stage that has one."""
_ENDINGS: dict[State, Trigger] = {
    State.FINISHED: "finish",
    State.FAILED: "fail",
    State.CANCELLED: "cancel",
}


class AttemptCheckpoint(NamedTuple):
    """Some fields of an `Attempt`. They are stored by position, so a new one must come last."""

    number: int
    token: str
    opened_at: datetime
    realm: str = ""
    native_id: str | None = None
    in_flight: bool = False
    submitted_at: datetime | None = None
    queued_at: datetime | None = None
    runs: int = 0
    hosts: str | None = None
    suspected: Reason | None = None
    outcome: Outcome | None = None
    exit_code: int | None = None
    ended_at: datetime | None = None
    watch_until: datetime | None = None
    uid: str | None = None


class Checkpoint(NamedTuple):
    """A job at one moment. The fields are stored by position, so a new one must come last."""

    job_id: int
    cluster: str
    at: datetime
    state: State
    attempt: AttemptCheckpoint | None
    stage: Stage | None
    wish: Wish | None
    retries_used: int
    reason: Reason | None = None
    detail: str | None = None
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    not_before: datetime | None = None
    actor: str = TRACKER


_attempt_fields = attrgetter(*AttemptCheckpoint._fields)


def is_due(update: JobUpdate) -> bool:
    """Return whether an update needs a checkpoint.

    A job that a source observes needs none, because the source's cursor is restored with it. Nor
    does a further try of an attempt that was refused, which may go on for days. The checkpoint
    before its release has its last token.
    """
    job = update.job
    if job.latest and job.latest.uid == ANYONE:
        return False
    return _essentials(job) != _essentials(update.base)


def of(update: JobUpdate) -> Checkpoint:
    job = update.job
    return Checkpoint(
        job.id,
        job.cluster,
        update.now,
        job.state,
        AttemptCheckpoint._make(_attempt_fields(job.latest)) if job.latest else None,
        job.stage,
        job.wish,
        job.retries_used,
        job.reason,
        job.detail,
        job.exit_code,
        job.started_at,
        job.ended_at,
        job.not_before,
        update.history[-1].actor if update.history else TRACKER,
    )


def approach(update: JobUpdate, goal: Checkpoint) -> bool:
    """Bring a job towards a checkpoint, and return whether it has arrived.

    An update can write only one attempt. So if the job has an earlier one that is still open, this
    update closes it, and the next must do the rest.
    """
    job, number = update.job, goal.attempt.number if goal.attempt else 0
    present = job.latest.number if job.latest else 0
    if number < present or (number > present and job.state is State.FINISHED):
        return True
    if number > present and (job.has_open_attempt or job.state is not State.PENDING):
        _close_earlier_attempt(update)
        return False
    if job.state is not State.FINISHED or _is_rerun(goal):
        _fire_events(update, goal)
    update.job = update.job._replace(
        stage=goal.stage, retries_used=goal.retries_used, not_before=goal.not_before
    )
    # Any other hook that the events have called for has run already.
    hook = HOOKS.get(goal.stage) if goal.stage and goal.stage is not job.stage else None
    update.hooks = [hook] if hook else []
    return True


def _essentials(job: JobSnapshot) -> tuple[object, ...]:
    attempt, wish = job.latest, job.wish
    return (
        attempt and (attempt.number, attempt.outcome),
        job.ended_at,
        job.stage,
        wish.action if wish and wish.reason is not Reason.HANDSHAKE else None,
        job.state is State.HELD and job.reason is not Reason.HANDSHAKE,
    )


def _is_rerun(goal: Checkpoint) -> bool:
    """Return whether a person has run a finished job again, which nothing else reopens."""
    has_finished = goal.attempt is not None and goal.attempt.outcome is Outcome.FINISHED
    return has_finished and goal.state is State.PENDING


def _close_earlier_attempt(update: JobUpdate) -> None:
    if update.job.state is State.PENDING:
        update.job = update.job.with_attempt(
            outcome=Outcome.ABANDONED, ended_at=update.now, in_flight=False
        )
    else:
        update.fire(Event("retry", detail="it was submitted again after the backup"))
    update.job = update.job._replace(stage=Stage.ACTIVE if update.job.policy.gated else None)
    update.hooks = []


def _fire_events(update: JobUpdate, goal: Checkpoint) -> None:
    """Fire the fewest events that lead to the checkpoint's state, and take on its attempt."""
    job, attempt = update.job, goal.attempt
    is_new = attempt is not None and (job.latest is None or job.latest.number < attempt.number)
    is_same_end = job.state is goal.state and job.ended_at == goal.ended_at
    if job.state.ended and not is_same_end:
        update.fire(Event("retry", detail=goal.detail if goal.state is State.PENDING else None))
    if attempt:
        if is_new:
            opened = Attempt(attempt.number, attempt.token, attempt.opened_at, attempt.realm)
            update.job = update.job._replace(latest=opened)
        is_over = not (is_new or job.has_open_attempt) and job.attempt.outcome is attempt.outcome
        if not (update.job.state.ended or (is_over and update.job.state is State.PENDING)):
            _fire_up_to_the_run(update, goal, attempt)
    _fire_last_event(update, goal)
    if attempt:
        update.ended_runs = _runs_since(job, attempt, goal, update.ended_runs)
        update.job = update.job._replace(latest=update.job.attempt._replace(**attempt._asdict()))
    if not goal.state.ended and _wanted(update.job.wish) != _wanted(goal.wish):
        update.fire(Event("wish", wish=goal.wish))
    update.job = update.job._replace(wish=goal.wish, detail=goal.detail)


def _fire_up_to_the_run(update: JobUpdate, goal: Checkpoint, attempt: AttemptCheckpoint) -> None:
    """Record the submission and the start of a run, if the attempt got that far."""
    if update.job.state is State.PENDING and attempt.submitted_at:
        update.job = update.job.with_attempt(native_id=attempt.native_id, outcome=None)
        update.fire(Event("submit", at=attempt.submitted_at))
    job = update.job
    has_started = attempt.runs > job.attempt.runs or goal.state is State.RUNNING
    if has_started and not job.in_a_run and job.state is not State.PENDING:
        if job.state is State.HELD:
            update.fire(Event("release", at=goal.started_at))
        update.fire(Event("start", at=goal.started_at, hosts=attempt.hosts))


def _fire_last_event(update: JobUpdate, goal: Checkpoint) -> None:
    job = update.job
    if job.state is goal.state and (goal.state is not State.HELD or job.reason is goal.reason):
        return
    trigger: Trigger
    match goal.state:
        case State.PENDING:
            is_abandoned = goal.attempt and goal.attempt.outcome is Outcome.ABANDONED
            trigger = "withdraw" if is_abandoned and job.state is State.HELD else "retry"
        case State.HELD:
            trigger = "hold"
        case State.SUBMITTED:
            trigger = "release" if job.state is State.HELD else "requeue"
        case State.RUNNING:
            trigger = "start"
        case _:
            trigger = _ENDINGS[goal.state]
    update.fire(Event(trigger, goal.reason, goal.detail, goal.ended_at, goal.actor, goal.exit_code))


def _runs_since(
    job: JobSnapshot, attempt: AttemptCheckpoint, goal: Checkpoint, fired: list[EndedRun]
) -> list[EndedRun]:
    """Return every run that has ended on the way to a checkpoint. The events end at most one."""
    known = job.past_runs if job.latest and job.latest.number == attempt.number else 0
    last = attempt.runs - (attempt.outcome is None and goal.started_at is not None)
    runs = [EndedRun(number, RunOutcome.REQUEUED) for number in range(known + 1, last + 1)]
    if runs and fired and attempt.outcome:
        ended_at = fired[-1].ended_at and attempt.ended_at
        runs[-1] = fired[-1]._replace(number=last, started_at=goal.started_at, ended_at=ended_at)
    return runs


def _wanted(wish: Wish | None) -> object:
    return wish and wish.action
