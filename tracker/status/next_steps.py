"""This module names the commands to run next about a job that did not finish."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracker.context import Context
from tracker.core.advice import Advice
from tracker.core.public import Job
from tracker.core.records import NOT_STARTED
from tracker.core.states import Reason, State
from tracker.status import failures
from tracker.store import dependents, jobs, queries

_LONGEST_CHAIN = 100


class NextStep(NamedTuple):
    purpose: str
    command: str


def step(context: Context, purpose: str, *words: object) -> NextStep:
    return NextStep(purpose, failures.command(context.config.origin.to_name, *map(str, words)))


def options_after_limit(advice: Sequence[Advice]) -> Sequence[str]:
    """Return the options for a rerun. Where jobs asked for different resources, none suit all."""
    return advice[0].options_after_limit if len(advice) == 1 else ()


def of_job(context: Context, job: Job, advice: Sequence[Advice]) -> Iterator[NextStep]:
    """Yield the steps for a job that failed, or was cancelled because another one did."""
    if job.state is State.CANCELLED and job.reason is Reason.DEPENDENCY:
        yield from after_a_dependency(context, job, "this one")
    elif job.state is State.FAILED:
        yield from _to_see_why(context, job)
        if can_be_rerun(context, job):
            yield step(context, "To run it again", "rerun", job.id, *options_after_limit(advice))


def after_a_dependency(context: Context, job: Job, subject: str) -> Iterator[NextStep]:
    """Yield the step for a job that was cancelled for a dependency. `subject` is its name there."""
    if first := _first_of_the_chain(context, job):
        yield step(context, f"To run job {first.id} again, and then {subject}", "rerun", first.id)


def _to_see_why(context: Context, job: Job) -> Iterator[NextStep]:
    if job.reason is Reason.LOST:
        yield step(context, "To ask the scheduler again", "replay", job.id)
    if job.reason is Reason.PREPARE_FAILED:
        yield step(context, "To see why", "logs", "--hooks", job.id)
    elif job.started_at and job.exit_code != NOT_STARTED:
        yield step(context, "To see its output", "logs", "--tail", 50, job.id)
    else:
        yield step(context, "To see the details", "show", job.id)


def can_be_rerun(context: Context, job: Job) -> bool:
    with context.database.read() as connection:
        return job.source == "submit" and not jobs.get(connection, job.id).policy.adopted


def _first_of_the_chain(context: Context, job: Job) -> Job | None:
    """Follow the cancels back to the job that caused them. Return it if it can be run again."""
    with context.database.read() as connection:
        for _ in range(_LONGEST_CHAIN):
            if not (needs := dependents.unmet_needs(connection, [job.id])[job.id]):
                return None
            (job,) = queries.get(connection, needs[:1])
            if job.reason is not Reason.DEPENDENCY:
                break
    return job if can_be_rerun(context, job) else None
