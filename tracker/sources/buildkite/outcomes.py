"""What the state of a step in Buildkite means for the job that is to run it."""

from dataclasses import replace
from datetime import datetime, timedelta

from tracker.clients.buildkite import Step
from tracker.core.job import Verdict
from tracker.core.states import Reason, State

KNOWN_THERE = "Buildkite: "
"""This prefix of a `detail` marks an end that Buildkite knows about, and need not be told of."""

READY = "scheduled"
UNCLAIMED = (
    *(READY, "reserved", "pending", "waiting", "blocked"),
    *("limiting", "limited", "platform_limiting", "platform_limited"),
)
OFFERED = "assigned"
"""The step has been offered to an agent that has not accepted it yet, and may never do so."""
CANCELLED_BUILD = ("canceling", "canceled")
_CLAIMED = ("accepted", "running")
_RAN = ("passed", "failed", "finished")
_CALLED_OFF = (
    *("canceling", "canceled", "timing_out", "timed_out", "expired", "skipped", "broken"),
    *("waiting_failed", "blocked_failed", "unblocked_failed"),
)

_REFUSED, _NOT_READY = 27, 28
"""The agent's exit codes when it is refused its step, and when the step's dependencies are not met.
"""
_LAG = timedelta(minutes=10)
"""How long Buildkite may go on listing a step as running after its agent has exited with 0."""


def agent_name(queue: str, step_id: str) -> str:
    """Name the agent for a step. slurm-buildkite's names have the id too, so its agents count as
    ours.
    """
    return f"{queue}-{step_id}"


def cause_to_cancel(step: Step, state: State) -> str | None:
    """Say why the job for a step is no longer wanted, or return None if it still is.

    `state` is the job's, and may be one poll behind. An unknown state of the step is never a cause.
    """
    agent = step.agent.name if step.agent else None
    if step.state in _RAN and _is_ours(step):
        return None
    if step.state in _CALLED_OFF:
        return f"{KNOWN_THERE}the job is {step.state}"
    if step.build and step.build.state in CANCELLED_BUILD:
        return f"{KNOWN_THERE}the build is {step.build.state}"
    if step.state in (*_CLAIMED, *_RAN) and agent and not _is_ours(step):
        return f"{KNOWN_THERE}the job went to another agent"
    if step.state in _RAN and state is not State.RUNNING:
        return f"{KNOWN_THERE}the job has {step.state} with no agent of ours"
    return None


def final(verdict: Verdict, step: Step | None, now: datetime) -> Verdict | None:
    """Return the final verdict for a job whose agent has exited, or None if it is too early to say.

    `step` is None if Buildkite does not know the step. An agent exits with 0 once it has run its
    step, however that went. If it is set to pass on the step's status instead, only Buildkite can
    tell a step's 27 from the agent's own.
    """
    code, step_state = verdict.exit_code, step.state if step else "unknown"
    if step and step_state in _RAN and (_is_ours(step) or (code == 0 and not step.agent)):
        return _judge_by_step(verdict, step)
    if step and (cause := cause_to_cancel(step, State.SUBMITTED)):
        refused = code if code == _REFUSED else None
        return _revised(verdict, State.CANCELLED, Reason.UPSTREAM, cause, refused)
    is_early = now - verdict.heard_at < _LAG
    if code == _REFUSED and step_state == OFFERED and is_early:
        return None
    if code == _REFUSED:
        detail = f"its agent was refused the job, which is {step_state} in Buildkite"
        detail = f"{KNOWN_THERE}an earlier agent has the job" if step_state in _CLAIMED else detail
        return _revised(verdict, State.CANCELLED, Reason.UPSTREAM, detail, code)
    if code == _NOT_READY:
        detail = "its agent gave up waiting for the job's dependencies"
        return _revised(verdict, State.FAILED, Reason.UPSTREAM, detail, code)
    if code != 0:
        return replace(verdict, detail=f"its agent failed with status {code}; see its log")
    if step and step_state not in UNCLAIMED and is_early:
        return None
    detail = f"its agent exited with 0, and the job is {step_state} in Buildkite"
    return _revised(verdict, State.FAILED, Reason.LOST, detail, None)


def _judge_by_step(verdict: Verdict, step: Step) -> Verdict:
    status = step.exit_status
    passed = step.state == "passed" or (step.state == "finished" and status == 0)
    if passed and not step.soft_failed:
        return _revised(verdict, State.FINISHED, None, f"{KNOWN_THERE}the job passed", 0)
    detail = f"{KNOWN_THERE}the job failed{' softly' if step.soft_failed else ''} with {status}"
    code = status if status and 0 < status < 256 else None
    return _revised(verdict, State.FAILED, Reason.EXIT_CODE, detail, code)


def _is_ours(step: Step) -> bool:
    return step.agent is not None and step.id in (step.agent.name or "")


def _revised(
    verdict: Verdict, state: State, reason: Reason | None, detail: str, code: int | None
) -> Verdict:
    return replace(verdict, state=state, reason=reason, detail=detail, exit_code=code)
