"""This module lays a job's history out by attempt, and adds what the job waited for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.public import AttemptRow, Job, Transition
from tracker.core.states import Reason, State
from tracker.core.units import format_duration
from tracker.lifecycle.events import TRACKER
from tracker.status import explain
from tracker.status.explain import Redactor
from tracker.store import queries, relations

_ROUTINE = "routine"


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """A step is one line of a timeline."""

    event: str
    at: datetime
    state: State | None = None
    """This is the state that the job entered, if it entered one."""
    tone: str = _ROUTINE
    """The step is drawn like the state of this name, or else without any colour."""
    notes: Sequence[str] = ()


def by_attempt(
    context: Context, job: Job, attempts: Sequence[AttemptRow], redact: Redactor
) -> dict[int, list[Step]]:
    """Return the job's steps under the number of the attempt that each belongs to."""
    exit_codes = {attempt.attempt: attempt.exit_code for attempt in attempts}
    steps, waiting_since = defaultdict(list), job.created_at
    with context.database.read() as connection:
        numbers = queries.attempts_of_history(connection, job.id)
        history = [it for it in queries.history(connection, job.id) if it.id in numbers]
        steps[min(filter(None, numbers.values()), default=1)].append(
            Step(event="create", at=job.created_at)
        )
        for change in history:
            own = steps[numbers[change.id] or min(steps)]
            if change.from_state is State.PENDING and change.to_state is not State.PENDING:
                own += _wait(context, connection, job, waiting_since, change.recorded_at)
            elif change.from_state is not State.PENDING and change.to_state is State.PENDING:
                waiting_since = change.recorded_at
            redacted = replace(change, detail=redact(change.detail))
            own.append(_step(redacted, exit_codes.get(numbers[change.id])))
    return dict(steps)


def _wait(
    context: Context, connection: sa.Connection, job: Job, began: datetime, ended: datetime
) -> list[Step]:
    """Return a step for a time in which the job was pending, if it waited for others meanwhile."""
    causes = []
    if needed := relations.last_needed_to_end(connection, job.id, began, ended):
        causes.append(f"for the end of job {needed}")
    has_turns = job.group_name and context.max_active(job.group_name)
    ahead = relations.last_in_group_to_end(connection, job, began, ended) if has_turns else None
    if ahead and ahead != needed:
        causes.append(f"for its turn in the group {job.group_name}, after job {ahead}")
    note = f"{format_duration(ended - began)} {', and '.join(causes)}"
    return [Step(event="wait", at=began, notes=[note])] if causes else []


def _step(change: Transition, exit_code: int | None) -> Step:
    step = Step(event=change.event, at=change.occurred_at, notes=list(_notes(change, exit_code)))
    if change.event == "note":
        return step
    if change.reason is Reason.HANDSHAKE:
        return replace(step, state=change.to_state, notes=["so that it cannot run twice"])
    has_failed = change.event == "retry" and change.reason is not None
    return replace(
        step, state=change.to_state, tone=State.FAILED if has_failed else change.to_state
    )


def _notes(change: Transition, exit_code: int | None) -> Iterator[str]:
    """Yield the reason, the detail and the actor, without saying anything twice."""
    reason, has_actor = change.reason, change.actor != TRACKER
    if reason is Reason.EXIT_CODE and exit_code:
        yield f"exit code {exit_code}"
    elif reason and not (reason is Reason.USER and has_actor):
        yield explain.reason_words(reason)
    known = (change.to_state, reason, "queued", "failed", "completed")
    codes = (f"exit {exit_code or 0}", f"exit code {exit_code or 0}")
    parts = (change.detail or "").split("; ")
    yield from filter(None, (explain.beyond(part, *known, *codes) for part in parts))
    if has_actor:
        yield f"by {change.actor}"
