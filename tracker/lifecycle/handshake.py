"""The rules of submitting, which keep a job from running twice or being forgotten.

An attempt and its token are committed first. The job is then submitted on hold, and is released
only once its native id is committed too. So a submission whose id was never stored has not run, and
its token finds it in the queue.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from tracker.core.backoff import Backoff
from tracker.core.job import Attempt, TokenOwner
from tracker.core.records import (
    Accepted,
    ExitFile,
    NotSetUp,
    Phase,
    Rejected,
    SchedulerRecord,
    SubmitResult,
    TryLater,
    Unclear,
)
from tracker.core.states import Action, Outcome, Reason, State
from tracker.lifecycle import missing_jobs, rules
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate

_MAX_SUSPECTED_REFUSALS = 4
"""After this many unconfirmed submissions in a row, a response that sounds like a refusal is one.
"""
_BACKOFF = Backoff(first=timedelta(seconds=2), longest=timedelta(minutes=2))


def begin_submission(update: JobUpdate, token: str, realm: str) -> None:
    """Mark the job as in flight. An open attempt that the scheduler did not take is used again."""
    job = update.job
    if not job.has_open_attempt:
        number = job.latest.number + 1 if job.latest else 1
        job = job._replace(latest=Attempt(number, token, update.now, realm))
    # A task needs the new token, which it shares with the tasks that it is submitted with now.
    elif job.array_id is not None:
        job = job._replace(latest=job.attempt._replace(token=token))
    update.job = job.with_attempt(in_flight=True)._replace(not_before=None)


def note_amendment(update: JobUpdate, note: str | None) -> None:
    """Record what a source has chosen, unless that has just been recorded."""
    if note and note != update.job.detail:
        update.fire(Event("note", detail=note))
        update.job = update.job._replace(detail=note)


def postpone(update: JobUpdate, why: str, until: datetime) -> None:
    """Make a job wait because its source says so. The scheduler has not been asked."""
    if update.job.state is State.PENDING:
        update.job = update.job._replace(detail=why, not_before=until)


def record_response(update: JobUpdate, result: SubmitResult | None) -> None:
    """Apply the result of a submission. None means that the scheduler was not asked after all."""
    match result:
        case Accepted():
            accept(update, result)
        case Rejected(message):
            update.fire(Event("fail", Reason.REJECTED, message))
        case Unclear(message, like_a_refusal):
            job = update.job.with_attempt(suspected=Reason.REJECTED if like_a_refusal else None)
            update.job = job._replace(detail=message)
        case TryLater(message):
            update.job = update.job._replace(detail=message)
            _clear_in_flight(update)
            _defer(update)
        case NotSetUp(message):
            update.job = update.job._replace(detail=message)
            _clear_in_flight(update)
        case None:
            _clear_in_flight(update)


def wait_for_files(update: JobUpdate, until: datetime) -> None:
    """Make a job that could not be set up wait. That is no refusal, so it is not counted as one."""
    if update.job.state is State.PENDING:
        update.job = update.job._replace(not_before=until)


def accept(update: JobUpdate, result: Accepted) -> None:
    """Store the native id of a job that the scheduler has taken, and record its hold."""
    update.job = update.job.with_attempt(
        native_id=result.native_id, realm=result.realm, suspected=None
    )
    update.fire(Event("submit"))
    wish = update.job.wish
    if wish is not None and wish.action is Action.HOLD:
        update.fire(Event("hold", wish.reason, actor=wish.actor))
    else:
        update.fire(Event("hold", Reason.HANDSHAKE))


def abandon(update: JobUpdate, watch_for: timedelta) -> None:
    """Close an attempt that a successful poll did not find in the queue.

    The submission may still arrive, so its token is watched for a while, in order to cancel it.
    """
    update.job = update.job.with_attempt(
        outcome=Outcome.ABANDONED, ended_at=update.now, watch_until=update.now + watch_for
    )
    _clear_in_flight(update)
    job = update.job
    if job.attempt.suspected is Reason.LOST and not job.state.ended:
        update.fire(Event("fail", Reason.LOST, "it was submitted after the backup, and is gone"))
    elif (
        job.attempt.suspected
        and job.deferrals + 1 >= _MAX_SUSPECTED_REFUSALS
        and not job.state.ended
    ):
        update.fire(Event("fail", Reason.REJECTED, job.detail))
    _defer(update, first_is_free=True)


def hold_with_array(update: JobUpdate) -> None:
    """Put a waiting task in the handshake's hold again, because its array is about to be held."""
    if update.job.state is State.SUBMITTED and update.job.wish is None:
        update.fire(Event("hold", Reason.HANDSHAKE, "its array is held for another task"))


def withdraw(update: JobUpdate) -> None:
    """Close a held task's attempt, so that it is submitted again without the rest of its array."""
    if update.job.state is State.HELD and not update.job.wants(Action.CANCEL):
        why = "taken out of its array, which the scheduler holds and releases only as a whole"
        update.fire(Event("withdraw", detail=why))


def await_turn(update: JobUpdate) -> None:
    """Grant a task's release by making it pending, since its array has no room for it yet."""
    if update.job.state is State.HELD and update.job.wants(Action.RELEASE):
        update.fire(Event("withdraw", detail="released, to wait its turn under its array's limit"))
        update.fire(Event("wish", wish=None))


def record_unseen_run(update: JobUpdate, exits: Sequence[ExitFile]) -> None:
    """Take up a submission that has run and left the queue, although its id was never stored.

    That happens if a backup was restored, or if someone released the handshake's hold.
    """
    job = update.job
    native_id = None if job.array_id else exits[0].own_id
    update.job = job.with_attempt(native_id=native_id, suspected=None)
    update.fire(Event("submit", at=min(job.attempt.opened_at, exits[0].started_at)))
    if native_id is None:  # Accounting cannot be asked, so there is nothing to wait for.
        no_grace = missing_jobs.GracePeriod(timedelta(0), update.now, update.now)
        if verdict := missing_jobs.judge_missing(update.job, (), exits, no_grace):
            rules.follow(update, verdict, exits)


def is_orphan(record: SchedulerRecord, owner: TokenOwner) -> bool:
    """Return whether a live record that matches no job is a submission of ours that must not run.

    A token alone does not prove that, because a job that submits its own script again may hand its
    token down. Such a successor can only be submitted once the job has started, whereas a second
    copy of our own submission arrives before that, and is on hold.

    A job's latest attempt is no orphan if it comes back after its end. `recovery` deals with that.
    """
    if owner.native_id in (None, record.native_id):
        return owner.is_replaced
    if record.may_inherit_token:
        return False
    if record.has_exclusive_token:
        return record.phase is Phase.HELD
    started, queued = owner.started_at, record.queued_at
    is_a_copy = record.phase is Phase.HELD and not (started and queued and queued >= started)
    return is_a_copy and (owner.is_open or owner.is_cancelled or owner.is_replaced)


def _clear_in_flight(update: JobUpdate) -> None:
    """Record that the scheduler does not have the job, and apply any cancel that waited."""
    update.job = update.job.with_attempt(in_flight=False)
    wish = update.job.wish
    if wish is not None and wish.action is Action.CANCEL:
        update.fire(Event("cancel", wish.reason, actor=wish.actor))


def _defer(update: JobUpdate, *, first_is_free: bool = False) -> None:
    """Make the job wait before its next submission, for longer each time."""
    job = update.job
    if job.state.ended:
        return
    at_once = first_is_free and not job.deferrals
    not_before = None if at_once else update.now + _BACKOFF.after(job.deferrals + 1)
    update.job = job._replace(deferrals=job.deferrals + 1, not_before=not_before)
