"""What a replay may do to a job, beyond applying what the scheduler says."""

from dataclasses import replace

from tracker.core.events import Event
from tracker.core.evidence import Record
from tracker.core.machine import Step
from tracker.core.states import Action, Hook, Reason, Stage, State
from tracker.core.tracked import Tracked, Wish


def obstacle(job: Tracked, listed: Record | None) -> str | None:
    """Why it must not be submitted again. `listed` is its line in the queue, if it has one."""
    if job.state in (State.PENDING, State.FINISHED):
        return None  # There is no need.
    if job.policy.adopted:
        return "it was adopted, so the tracker has no script to submit"
    if listed is not None and not listed.phase.final:
        return f"the scheduler still has it ({listed.detail})"
    if not job.state.ended:
        return "it is missing, but not for long enough to be sure that it is over"
    return None


def resubmit(step: Step) -> None:
    step.fire(Event("retry", detail="submitted again by replay"))


def revive(step: Step, kind: str) -> bool:
    """Asks again for what a dead effect was to do, if that is still wanted."""
    job = step.job
    if kind == Hook.CLEANUP:
        if not job.state.ended or job.stage is not None:
            return False
        step.job = replace(job, stage=Stage.WAITING)  # Another job may be building there by now.
        return True
    wanted_in = State.HELD if kind == Action.RELEASE else State.SUBMITTED
    if job.state is not wanted_in or job.wish is not None:
        return False
    step.fire(Event("wish", wish=Wish(Action(kind), Reason.USER, step.actor)))
    return True


def hurry(step: Step) -> bool:
    """Ends a pending job's back-off."""
    if step.job.not_before is None:
        return False
    step.job = replace(step.job, not_before=None)
    return True
