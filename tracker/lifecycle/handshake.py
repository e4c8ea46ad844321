"""The rules of submitting, which keep a job from running twice or being forgotten.

An attempt and its token are committed first. The job is then submitted on hold, and released only
once its id is committed too. So a submission whose id was never recorded has not run, and the
token finds it in the queue.
"""

from datetime import timedelta

from tracker.core.backoff import Backoff
from tracker.core.job import Attempt
from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.core.states import Action, Outcome, Reason
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate

_REFUSALS = 4
"""After so many submissions in a row, an answer that sounds like a refusal is taken for one."""
_BACKOFF = Backoff(first=timedelta(seconds=2), longest=timedelta(minutes=2))


def begin_submission(update: JobUpdate, token: str, realm: str) -> None:
    """Notes that the job is about to be submitted. An attempt that never landed is used again."""
    job = update.job
    if not job.has_open_attempt:
        number = job.latest.number + 1 if job.latest else 1
        job = job._replace(latest=Attempt(number, token, update.now, realm))
    elif job.array_id is not None:  # This time it may be submitted with other tasks.
        job = job._replace(latest=job.attempt._replace(token=token))
    update.job = job.with_attempt(in_flight=True)._replace(not_before=None)


def record_response(update: JobUpdate, answer: SubmitResult | None) -> None:
    """Records the scheduler's answer to a submission; None if it was not asked after all."""
    match answer:
        case Accepted():
            accept(update, answer)
        case Rejected(message):
            update.fire(Event("fail", Reason.REJECTED, message))
        case Unclear(message, like_a_refusal):
            job = update.job.with_attempt(suspected=Reason.REJECTED if like_a_refusal else None)
            update.job = job._replace(detail=message)
        case TryLater(message):
            update.job = update.job._replace(detail=message)
            _clear_in_flight(update)
            _defer(update)
        case None:
            _clear_in_flight(update)


def accept(update: JobUpdate, answer: Accepted) -> None:
    """The scheduler has the job, on hold."""
    update.job = update.job.with_attempt(
        native_id=answer.native_id, realm=answer.realm, suspected=None
    )
    update.fire(Event("submit"))
    wish = update.job.wish
    if wish is not None and wish.action is Action.HOLD:
        update.fire(Event("hold", wish.reason, actor=wish.actor))
    else:
        update.fire(Event("hold", Reason.HANDSHAKE))


def abandon(update: JobUpdate, watch_for: timedelta) -> None:
    """A good poll did not find the submission. It may yet land, and is cancelled if it does."""
    update.job = update.job.with_attempt(
        outcome=Outcome.ABANDONED, ended_at=update.now, watch_until=update.now + watch_for
    )
    _clear_in_flight(update)
    job = update.job
    if job.attempt.suspected and job.deferrals + 1 >= _REFUSALS and not job.state.ended:
        update.fire(Event("fail", Reason.REJECTED, job.detail))
    _defer(update, first_is_free=True)


def _clear_in_flight(update: JobUpdate) -> None:
    update.job = update.job.with_attempt(in_flight=False)
    wish = update.job.wish
    if wish is not None and wish.action is Action.CANCEL:
        update.fire(Event("cancel", wish.reason, actor=wish.actor))


def _defer(update: JobUpdate, *, first_is_free: bool = False) -> None:
    job = update.job
    if job.state.ended:
        return
    at_once = first_is_free and not job.deferrals
    not_before = None if at_once else update.now + _BACKOFF.after(job.deferrals + 1)
    update.job = job._replace(deferrals=job.deferrals + 1, not_before=not_before)
