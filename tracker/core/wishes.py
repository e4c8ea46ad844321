"""What a person's cancel, hold or release means for a job, and when it is refused."""

from tracker.core.events import Event
from tracker.core.states import Action, Reason, State
from tracker.core.tracked import Tracked, Wish


def event_for(job: Tracked, action: Action, actor: str) -> Event | None:
    """None if there is nothing to do: the job is there already, or past it."""
    if job.state.ended or job.policy.read_only or job.wants(Action.CANCEL):
        return None
    ask = Event("wish", wish=Wish(action, Reason.USER, actor))
    match action:
        case Action.CANCEL:
            if job.state is State.PENDING and not job.in_flight:
                return Event("cancel", Reason.USER, actor=actor)
            return ask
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
