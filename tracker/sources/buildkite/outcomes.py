"""What Buildkite's word on a step means for the job that is to run it."""

from dataclasses import replace
from datetime import datetime, timedelta

from tracker.clients.buildkite import Step
from tracker.core.job import Verdict
from tracker.core.states import Reason, State

KNOWN_THERE = "Buildkite: "
"""Starts the `detail` of an end that Buildkite need not be told about."""

READY = "scheduled"
UNCLAIMED = (
    *(READY, "reserved", "pending", "waiting", "blocked"),
    *("limiting", "limited", "platform_limiting", "platform_limited"),
)
OFFERED = "assigned"
"""To an agent that has yet to accept it, and may never."""
CANCELLED_BUILD = ("canceling", "canceled")
_CLAIMED = ("accepted", "running")
_RAN = ("passed", "failed", "finished")
_CALLED_OFF = (
    *("canceling", "canceled", "timing_out", "timed_out", "expired", "skipped", "broken"),
    *("waiting_failed", "blocked_failed", "unblocked_failed"),
)

_REFUSED, _NOT_READY = 27, 28
_LAG = timedelta(minutes=10)
"""How long Buildkite may go on listing a step as running, after its agent has exited with 0."""


def agent_name(queue: str, step_id: str) -> str:
    """slurm-buildkite's have the id too, and so count as ours."""
    return f"{queue}-{step_id}"


def cause_to_cancel(step: Step, state: State) -> str | None:
    """`state` is our job's, and may be a poll behind. A word that is not known is no cause."""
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


def final(agents: Verdict, step: Step | None, now: datetime) -> Verdict | None:
    """None while it is too early to say. With no step, Buildkite does not know it.

    An agent exits with 0 once it has run its step, however that went. If it is set to pass on the
    step's status instead, only Buildkite can tell a step's 27 from the agent's own.
    """
    code, there = agents.exit_code, step.state if step else "unknown"
    if step and there in _RAN and (_is_ours(step) or (code == 0 and not step.agent)):
        return _of_step(agents, step)
    if step and (cause := cause_to_cancel(step, State.SUBMITTED)):
        refused = code if code == _REFUSED else None
        return _as(agents, State.CANCELLED, Reason.UPSTREAM, cause, refused)
    is_early = now - agents.heard_at < _LAG
    if code == _REFUSED and there == OFFERED and is_early:
        return None
    if code == _REFUSED:
        detail = f"its agent was refused the job, which is {there} in Buildkite"
        detail = f"{KNOWN_THERE}an earlier agent has the job" if there in _CLAIMED else detail
        return _as(agents, State.CANCELLED, Reason.UPSTREAM, detail, code)
    if code == _NOT_READY:
        detail = "its agent gave up waiting for the job's dependencies"
        return _as(agents, State.FAILED, Reason.UPSTREAM, detail, code)
    if code != 0:
        return replace(agents, detail=f"its agent failed with status {code}; see its log")
    if step and there not in UNCLAIMED and is_early:
        return None
    detail = f"its agent exited with 0, and the job is {there} in Buildkite"
    return _as(agents, State.FAILED, Reason.LOST, detail, None)


def _of_step(agents: Verdict, step: Step) -> Verdict:
    status = step.exit_status
    passed = step.state == "passed" or (step.state == "finished" and status == 0)
    if passed and not step.soft_failed:
        return _as(agents, State.FINISHED, None, f"{KNOWN_THERE}the job passed", 0)
    detail = f"{KNOWN_THERE}the job failed{' softly' if step.soft_failed else ''} with {status}"
    code = status if status and 0 < status < 256 else None
    return _as(agents, State.FAILED, Reason.EXIT_CODE, detail, code)


def _is_ours(step: Step) -> bool:
    return step.agent is not None and step.id in (step.agent.name or "")


def _as(
    agents: Verdict, state: State, reason: Reason | None, detail: str, code: int | None
) -> Verdict:
    return replace(agents, state=state, reason=reason, detail=detail, exit_code=code)
