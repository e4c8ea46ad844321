"""What a request to cancel, hold or release means for a job in each state."""

from tracker.core.job import JobSnapshot, Wish
from tracker.core.states import Action, Reason, State
from tracker.lifecycle import rules
from tracker.lifecycle.events import Event


def event_for(
    job: JobSnapshot,
    action: Action,
    actor: str,
    reason: Reason = Reason.USER,
    detail: str | None = None,
) -> Event | None:
    """Return the event that carries out a request, or None if there is nothing to do.

    That is so if the job is already as requested, or is past the point where it could be.
    """
    if job.state.ended or job.policy.read_only:
        return None
    cancel_now = Event("cancel", reason, detail, actor=actor)
    # The scheduler is done with the job. A person can still cancel a verification or a download.
    if verdict := job.verdict:
        if action is not Action.CANCEL or reason is not Reason.USER:
            return None
        # A job that only waits for the copy of its output has succeeded, whatever becomes of that.
        is_complete = verdict.is_verified and not job.policy.downloads
        has_finished = is_complete and verdict.state is State.FINISHED
        return rules.end_by(job, verdict) if has_finished else cancel_now
    if job.wants(Action.CANCEL):
        return None
    wish = Event("wish", detail=detail, wish=Wish(action, reason, actor))
    match action:
        case Action.CANCEL:
            return cancel_now if job.state is State.PENDING and not job.in_flight else wish
        case Action.HOLD:
            on_hold = job.state is State.HELD and job.reason is not Reason.HANDSHAKE
            if job.in_a_run or job.wants(Action.HOLD) or (on_hold and job.wish is None):
                return None
            return wish
        case Action.RELEASE:
            if job.state is State.PENDING:
                return Event("wish", wish=None)
            if job.suspended or job.wants(Action.RELEASE):
                return None
            return wish if job.state is State.HELD or job.wants(Action.HOLD) else None
