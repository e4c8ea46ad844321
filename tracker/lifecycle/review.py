"""A second opinion on how a job ended, where the scheduler's word is not the whole truth.

Meanwhile the job is live and keeps its slot, but is not polled: the scheduler is done with it.
"""

from tracker.core.job import Verdict
from tracker.core.records import Phase, Record
from tracker.core.states import State
from tracker.lifecycle import rules
from tracker.lifecycle.machine import Step

_PHASES = {
    State.FINISHED: Phase.COMPLETED,
    State.FAILED: Phase.FAILED,
    State.CANCELLED: Phase.CANCELLED,
}


def conclude(step: Step, asked_about: Verdict, final: Verdict) -> None:
    """Does nothing if the job has moved on since its verdict was read."""
    if step.job.verdict != asked_about:
        return
    record = Record(
        native_id="",
        phase=_PHASES[final.state],
        detail=final.detail,
        reason=final.reason,
        exit_code=final.exit_code,
        ended_at=final.ended_at,
    )
    step.job = step.job.with_attempt(verdict=final)  # For the report of its end.
    step.fire(rules.end(step.job, record))
