"""The rules of submitting, which keep a job from running twice or being forgotten.

An attempt and its token are committed first. The job is then submitted on hold, and released only
once its id is committed too. So a submission whose id was never recorded has not run, and the
token finds it in the queue.
"""

from datetime import timedelta

from tracker.core.backoff import Backoff
from tracker.core.job import Attempt
from tracker.core.records import Accepted, Answer, Rejected, TryLater, Unclear
from tracker.core.states import Action, Outcome, Reason
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import Step

_REFUSALS = 4
"""After so many submissions in a row, an answer that sounds like a refusal is taken for one."""
_BACKOFF = Backoff(first=timedelta(seconds=2), longest=timedelta(minutes=2))


def take_off(step: Step, token: str, realm: str) -> None:
    """Notes that the job is about to be submitted. An attempt that never landed is used again."""
    job = step.job
    if not job.has_open_attempt:
        number = job.latest.number + 1 if job.latest else 1
        job = job._replace(latest=Attempt(number, token, step.now, realm))
    elif job.array_id is not None:  # This time it may be submitted with other tasks.
        job = job._replace(latest=job.attempt._replace(token=token))
    step.job = job.with_attempt(in_flight=True)._replace(not_before=None)


def land(step: Step, answer: Answer | None) -> None:
    """Records the scheduler's answer to a submission; None if it was not asked after all."""
    match answer:
        case Accepted():
            accept(step, answer)
        case Rejected(message):
            step.fire(Event("fail", Reason.REJECTED, message))
        case Unclear(message, like_a_refusal):
            job = step.job.with_attempt(suspected=Reason.REJECTED if like_a_refusal else None)
            step.job = job._replace(detail=message)
        case TryLater(message):
            step.job = step.job._replace(detail=message)
            _ground(step)
            _defer(step)
        case None:
            _ground(step)


def accept(step: Step, answer: Accepted) -> None:
    """The scheduler has the job, on hold."""
    step.job = step.job.with_attempt(native_id=answer.native_id, realm=answer.realm, suspected=None)
    step.fire(Event("submit"))
    wish = step.job.wish
    if wish is not None and wish.action is Action.HOLD:
        step.fire(Event("hold", wish.reason, actor=wish.actor))
    else:
        step.fire(Event("hold", Reason.HANDSHAKE))


def abandon(step: Step, watch_for: timedelta) -> None:
    """A good poll did not find the submission. It may yet land, and is cancelled if it does."""
    step.job = step.job.with_attempt(
        outcome=Outcome.ABANDONED, ended_at=step.now, watch_until=step.now + watch_for
    )
    _ground(step)
    job = step.job
    if job.attempt.suspected and job.deferrals + 1 >= _REFUSALS and not job.state.ended:
        step.fire(Event("fail", Reason.REJECTED, job.detail))
    _defer(step, first_is_free=True)


def _ground(step: Step) -> None:
    step.job = step.job.with_attempt(in_flight=False)
    wish = step.job.wish
    if wish is not None and wish.action is Action.CANCEL:
        step.fire(Event("cancel", wish.reason, actor=wish.actor))


def _defer(step: Step, *, first_is_free: bool = False) -> None:
    job = step.job
    if job.state.ended:
        return
    at_once = first_is_free and not job.deferrals
    not_before = None if at_once else step.now + _BACKOFF.after(job.deferrals + 1)
    step.job = job._replace(deferrals=job.deferrals + 1, not_before=not_before)
