"""What a request to cancel, hold or release means for a job in each state."""

from tracker.core.job import JobSnapshot, Wish
from tracker.core.states import Action, Reason, State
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
    # The scheduler is done with the job. A person can still cancel a verification that hangs.
    if job.verdict:
        return cancel_now if action is Action.CANCEL and reason is Reason.USER else None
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
