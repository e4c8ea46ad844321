"""What a cancel, hold or release means for a job, and when it is refused."""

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
    """None if there is nothing to do: the job is there already, or past it."""
    if job.state.ended or job.policy.read_only:
        return None
    at_once = Event("cancel", reason, detail, actor=actor)
    if job.verdict:  # The scheduler is done with it, and its second opinion may never come.
        return at_once if action is Action.CANCEL and reason is Reason.USER else None
    if job.wants(Action.CANCEL):
        return None
    ask = Event("wish", detail=detail, wish=Wish(action, reason, actor))
    match action:
        case Action.CANCEL:
            return at_once if job.state is State.PENDING and not job.in_flight else ask
        case Action.HOLD:
            on_hold = job.state is State.HELD and job.reason is not Reason.HANDSHAKE
            if job.in_a_run or job.wants(Action.HOLD) or (on_hold and job.wish is None):
                return None
            return ask
        case Action.RELEASE:
            if job.state is State.PENDING:
                return Event("wish", wish=None)
            if job.suspended or job.wants(Action.RELEASE):
                return None
            return ask if job.state is State.HELD or job.wants(Action.HOLD) else None
