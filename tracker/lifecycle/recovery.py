"""The rules that reopen an ended job, and the others that a replay applies.

A poll reopens a job that it finds back in the queue. A replay also asks accounting about the job.
"""

from collections.abc import Sequence

from tracker.core.job import Attempt, JobSnapshot, Wish
from tracker.core.records import CARRYING_ON, ExitFile, Phase, SchedulerRecord
from tracker.core.states import Action, Hook, Reason, Stage, State
from tracker.lifecycle import rules
from tracker.lifecycle.events import TRACKER, Event
from tracker.lifecycle.machine import JobUpdate

_WAS_ON_HOLD = "; it was on hold"


def before_its_end(job: JobSnapshot) -> JobSnapshot:
    """Return an ended job as `missing_jobs` must see it, with its last run not counted yet."""
    if not job.state.ended:
        return job
    return job.with_attempt(runs=job.attempt.runs - (job.started_at is not None), suspected=None)


def revise(update: JobUpdate, record: SchedulerRecord | None, exits: Sequence[ExitFile]) -> None:
    """Reopen a failed or cancelled job that someone has requeued, or that had not really ended."""
    job = update.job
    if job.state is State.FINISHED or record is None or record.reason is Reason.LOST:
        return
    if job.reason is Reason.LOST:
        _reopen(update, "it was taken for lost, and has turned up", before_its_end(job).attempt)
    elif was_requeued(job, record):
        # The scheduler counts a requeue as a restart even if the job was not running at its end.
        attempt = job.attempt._replace(runs=before_its_end(job).attempt.runs + 1)
        _reopen(update, f"it was requeued after it had ended as {job.state}", attempt)
    elif job.state is State.CANCELLED and record.phase in CARRYING_ON:
        why = "it was taken for cancelled, and is still in the queue"
        _reopen(update, why, before_its_end(job).attempt)
        if job.reason and job.reason is not Reason.SCHEDULER:  # The cancel was the tracker's own.
            update.fire(Event("wish", wish=Wish(Action.CANCEL, job.reason, TRACKER)))
    else:
        return
    if job.policy.gated and not record.phase.final and job.stage is not Stage.CLEANING:
        update.job = update.job._replace(stage=Stage.ACTIVE)
    rules.follow(update, record, exits)


def was_requeued(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return whether the record is of a run that comes after the end of an ended job."""
    if record.phase in (Phase.ENDING, Phase.UNKNOWN) or (
        record.phase.final and not record.started_at
    ):
        return False
    if record.restarts is None and job.started_at and job.state is not State.CANCELLED:
        return record.phase in CARRYING_ON  # Nothing else shows it, where restarts are not counted.
    return (record.restarts or 0) > before_its_end(job).attempt.runs


def _reopen(update: JobUpdate, why: str, attempt: Attempt) -> None:
    """Put an ended job back in the queue, with the attempt that it had."""
    job = update.job
    update.fire(Event("retry", detail=why))
    update.job = update.job._replace(
        latest=attempt._replace(outcome=None, ended_at=None, exit_code=None),
        stage=job.stage,
        retries_used=job.retries_used,
    )
    update.fire(Event("submit"))


def obstacle(job: JobSnapshot, listed: SchedulerRecord | None) -> str | None:
    """Say why a job must not be submitted again, or return None if nothing forbids it.

    `listed` is the job's record in the queue, if it has one.
    """
    if job.state is State.PENDING:
        return "it is waiting to be submitted already"
    if job.policy.adopted:
        return "it was adopted, so the tracker has no script to submit"
    if job.policy.single_use:
        return "a CI runner can be used only once; run the job again in its CI service"
    if listed is not None and not listed.phase.final:
        return f"the scheduler still has it ({listed.detail})"
    if job.verdict:
        return "its result is not known yet"
    if not job.state.ended:
        return "it is missing, but not for long enough to be sure that it is over"
    return None


def resubmit(update: JobUpdate) -> None:
    update.fire(Event("retry", detail="submitted again by replay"))


def cancel_dependent(update: JobUpdate, cause: str) -> None:
    """Cancel a job whose dependency has failed. That ends its hold, so the detail records one."""
    hold = _WAS_ON_HOLD if update.job.wants(Action.HOLD) else ""
    update.fire(Event("cancel", Reason.DEPENDENCY, cause + hold))


def rerun(update: JobUpdate, *, is_dependent: bool, on_hold: bool) -> None:
    """Make an ended job pending. A dependent that was on hold must not start by itself."""
    on_hold |= is_dependent and (update.job.detail or "").endswith(_WAS_ON_HOLD)
    why = "a job that it needs is run again" if is_dependent else "submitted again by rerun"
    update.fire(Event("retry", detail=why))
    if on_hold:
        update.fire(Event("wish", wish=Wish(Action.HOLD, Reason.USER, update.actor)))


def revive(update: JobUpdate, kind: str) -> bool:
    """Ask again for what a dead effect was to do. Return False if that is no longer wanted."""
    job = update.job
    if kind == Hook.CLEANUP:
        if job.stage not in (None, Stage.WAITING):
            return False
        # The cleanup must wait for a slot, since another job may be using the directory by now.
        update.job = job._replace(stage=Stage.DIRTY)
        return True
    wanted_in = State.HELD if kind == Action.RELEASE else State.SUBMITTED
    if job.state is not wanted_in or job.wish is not None:
        return False
    update.fire(Event("wish", wish=Wish(Action(kind), Reason.USER, update.actor)))
    return True


def hurry(update: JobUpdate) -> bool:
    """End a pending job's back-off, and return whether it had one."""
    if update.job.not_before is None:
        return False
    update.job = update.job._replace(not_before=None)
    return True
