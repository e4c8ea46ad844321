"""How a runner's job ends, and whether that end speaks against more runners. The rules are pure."""

from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from tracker.core.job import Verdict
from tracker.core.states import Reason, State
from tracker.sources.runners.files import End, Notes, Order
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import Status

_RESULTS = {
    Status.PASSED: (State.FINISHED, None),
    Status.FAILED: (State.FAILED, Reason.EXIT_CODE),
    Status.TIMED_OUT: (State.FAILED, Reason.TIMEOUT),
    Status.CANCELLED: (State.CANCELLED, Reason.UPSTREAM),
}


class Severity(Enum):
    SUSPECT = auto()
    """It may be one node's fault, or bad luck."""
    CERTAIN = auto()
    """The next runner would meet the same, until something is mended."""
    FINAL = auto()
    """Only another version of the runner will help."""


class Failure(NamedTuple):
    severity: Severity
    why: str


def final(runner: Runner, title: str, now: datetime, grace: timedelta) -> Verdict | None:
    """Return the final verdict of a runner that has exited, or None if it is too early to say.

    A runner exits with 0 however its CI job went, so the verdict is the service's. The runner's
    files may take `grace` to appear.
    """
    verdict, taken, notes = runner.verdict, runner.taken, runner.notes
    if verdict is None or runner.is_in_doubt:
        return None

    def revised(state: State, reason: Reason | None, detail: str, code: int | None) -> Verdict:
        return replace(verdict, state=state, reason=reason, detail=detail, exit_code=code)

    if taken and taken.status.ended:
        state, reason = _RESULTS[taken.status]
        code = 0 if state is State.FINISHED else None
        return revised(state, reason, f"{title}: the job ended as {taken.words}", code)
    if runner.has_worked:
        detail = f"its runner has exited, but {title} has no result for the job that it took"
        return revised(State.FAILED, Reason.LOST, detail, None) if runner.is_overdue(now) else None
    if not notes.end and now - verdict.heard_at < grace:
        return None
    if notes.order == Order.STOP:
        return revised(State.CANCELLED, Reason.UPSTREAM, notes.why, None)
    why = _why_it_took_none(notes, title)
    if verdict.exit_code:
        return replace(verdict, detail=why)
    state = State.CANCELLED if notes.end in (End.IDLE, End.UNREGISTERED) else State.FAILED
    return revised(state, Reason.UPSTREAM, why, None)


def failure_of(runner: Runner, title: str, *, is_awaited: bool) -> Failure | None:
    """Say what went wrong with a runner whose job has ended without a CI job, if anything did.

    `is_awaited` means that CI jobs still wait for its pool.
    """
    job, notes = runner.job, runner.notes
    if job.reason is Reason.REJECTED:
        return Failure(Severity.CERTAIN, f"{job.cluster} refused the job: {job.detail}")
    why = _why_it_took_none(notes, title)
    if notes.end == End.TOO_OLD:
        return Failure(Severity.FINAL, why)
    if notes.order == Order.REFUSED:
        return Failure(Severity.CERTAIN, why)
    if notes.order == Order.STOP or job.reason is Reason.PREEMPTED:
        return None
    if notes.end in (End.IDLE, End.UNREGISTERED):
        # A runner that the tracker never saw has only waited while no daemon was running.
        return Failure(Severity.SUSPECT, why) if is_awaited and notes.order else None
    if job.state is not State.FAILED:
        return None
    if job.reason not in (Reason.EXIT_CODE, Reason.UPSTREAM):
        why = f"the job failed ({job.reason}) before its runner took a CI job"
    return Failure(Severity.SUSPECT, why)


def _why_it_took_none(notes: Notes, title: str) -> str:
    if notes.order == Order.REFUSED:
        return f"the runner could not be registered: {notes.why}"
    if not notes.state:
        return "the job left no trace in the state folder, which the nodes must be able to write to"
    said = f": {notes.last_words}" if notes.last_words else ""
    causes: dict[str | None, str] = {
        End.TOO_OLD: f"the runner is too old for {title}; install a newer one",
        End.UNREGISTERED: "the runner was not registered within idle_timeout",
        End.IDLE: f"the runner got no CI job within idle_timeout{said}",
        End.SIGNALLED: "the runner was interrupted before it took a CI job",
    }
    return causes.get(notes.end, f"the runner exited before it took a CI job{said}")
