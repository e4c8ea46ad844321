"""Commands that act on jobs: wait, cancel, hold and release."""

import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.session import NO_CODE, Session, duration_option, noting_signals, pass_session, say
from tracker.core.errors import TrackerError
from tracker.core.public import Job
from tracker.core.states import Action, Reason, State

_confirmation = duration_option(
    "--timeout", default="60s", help="How long to wait for the scheduler to confirm. Default: 60s."
)
_MAX_EXPLAINED = 5


@click.command()
@job_selection.jobs_or_filter
@duration_option("--timeout", help="Give up after this long, and exit with 124.")
@pass_session
def wait(
    session: Session, /, references: Sequence[str], timeout: timedelta | None, **filters: Any
) -> None:
    """Wait for jobs to end.

    Exits with the code of the first that did not succeed, or 125 if it has none.
    """
    session.failure_status = NO_CODE
    from tracker.cli.progress import watch

    jobs = job_selection.chosen(session, references, filters)
    if not jobs:
        raise TrackerError("no job matches")  # A misspelt filter must not pass for success.
    with noting_signals() as received:
        status = watch(session, jobs, timeout, received=received)
    sys.exit(status)


@click.command()
@job_selection.jobs_or_filter
@_confirmation
@pass_session
def cancel(
    session: Session, /, references: Sequence[str], timeout: timedelta, **filters: Any
) -> None:
    """Cancel jobs. One that has ended is left as it is."""
    jobs = session.tracker.cancel(
        job_selection.chosen(session, references, filters, job_selection.LIVE), timeout=timeout
    )
    _conclude(session, Action.CANCEL, jobs, timeout, lambda job: job.state.ended)


@click.command()
@job_selection.jobs_or_filter
@_confirmation
@pass_session
def hold(
    session: Session, /, references: Sequence[str], timeout: timedelta, **filters: Any
) -> None:
    """Keep jobs from starting, until they are released."""

    def cannot_start(job: Job) -> bool:
        if job.state is State.PENDING:
            return job.wish is Action.HOLD
        return job.state is State.HELD and job.reason is not Reason.SUSPENDED and job.wish is None

    not_started = (State.PENDING, State.SUBMITTED, State.HELD)
    jobs = session.tracker.hold(
        job_selection.chosen(session, references, filters, not_started), timeout=timeout
    )
    _conclude(session, Action.HOLD, jobs, timeout, cannot_start)


@click.command()
@job_selection.jobs_or_filter
@_confirmation
@pass_session
def release(
    session: Session, /, references: Sequence[str], timeout: timedelta, **filters: Any
) -> None:
    """Let held jobs run."""
    chosen = job_selection.chosen(session, references, filters, (State.PENDING, State.HELD))
    too_late = {job.id for job in session.tracker.get(chosen) if job.state.ended}

    def is_free(job: Job) -> bool:
        return job.id not in too_late and job.state is not State.HELD and job.wish is None

    jobs = session.tracker.release(chosen, timeout=timeout)
    _conclude(session, Action.RELEASE, jobs, timeout, is_free)


def _conclude(
    session: Session,
    action: Action,
    jobs: Sequence[Job],
    timeout: timedelta,
    is_done: Callable[[Job], bool],
) -> None:
    """With no time to wait, a wish that is stored is all that was asked for."""
    from tracker.cli.progress import report
    from tracker.status import explain

    report(jobs)
    if not jobs:
        say(f"Nothing to {action}: no job that matches needs it.")
    undone = [job for job in jobs if not is_done(job) and (timeout or job.wish is not action)]
    for job in undone[:_MAX_EXPLAINED]:
        why = " ".join(explain.why(session.context, job.id))
        if job.wish is action:
            say(f"The {action} of job {job.id} stays on record, and will be tried again. {why}")
        elif not job.state.ended and explain.is_read_only(session.context, job.id):
            say(f"Cannot {action} job {job.id}: it was adopted read-only.")
        elif job.state.ended or job.state is State.RUNNING:
            had = "ended" if job.state.ended else "started"
            say(f"Cannot {action} job {job.id}: it has {had} already.")
        else:
            say(f"Cannot {action} job {job.id}. {why}")
    sys.exit(1 if undone else 0)
