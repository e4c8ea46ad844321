"""This module defines the commands that control jobs: wait, cancel, hold and release."""

import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import (
    NO_EXIT_CODE,
    Session,
    deferring_signals,
    duration_option,
    pass_session,
    say,
)
from tracker.core.errors import TrackerError
from tracker.core.public import Job
from tracker.core.states import Action, Reason, State

_confirmation_timeout = duration_option(
    "--timeout",
    default="60s",
    help="Wait at most this long for the scheduler to confirm. With 0, only store the request. "
    "Default: 60s.",
)
_MAX_EXPLAINED = 5


@click.command(
    cls=Command,
    examples={
        "Wait for job 3": "tracker wait 3",
        "Wait up to an hour for the sweep of job 3": "tracker wait --sweep 3 --timeout 1h",
    },
)
@job_selection.jobs_or_filter
@duration_option("--timeout", help="Give up after this long, such as 2h, and exit with 124.")
@pass_session
def wait(
    session: Session, /, references: Sequence[str], timeout: timedelta | None, **filters: Any
) -> None:
    """Wait for jobs to end.

    Give either jobs or filters. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.

    The exit status is 0 if every job succeeded. Otherwise it is the exit code of the first job that
    did not, 128 + N if signal N killed it, or 125 if it has no exit code. After a wait for several
    jobs, the failures are summed up by cause, with the commands that print their output and run
    them again.
    """
    session.failure_status = NO_EXIT_CODE
    from tracker.cli.progress import watch

    session.open_for_waiting(timeout)
    jobs = job_selection.select_jobs(session, references, filters)
    if not jobs:
        raise TrackerError("no job matches")  # A misspelt filter must not pass for success.
    with deferring_signals() as received:
        status, _ = watch(session, jobs, timeout, received=received)
    sys.exit(status)


@click.command(
    cls=Command,
    examples={
        "Cancel job 3": "tracker cancel 3",
        "Cancel all the live jobs of a group": "tracker cancel --group solver",
    },
)
@job_selection.jobs_or_filter
@_confirmation_timeout
@pass_session
def cancel(
    session: Session, /, references: Sequence[str], timeout: timedelta, **filters: Any
) -> None:
    """Cancel jobs.

    Give either jobs or filters. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.

    A job that has already ended is left as it is. If the scheduler does not confirm in time, the
    command exits with 1, and the request is carried out later.
    """
    jobs = session.tracker.cancel(
        job_selection.select_jobs(session, references, filters, job_selection.LIVE), timeout=timeout
    )
    _report_and_exit(session, Action.CANCEL, jobs, timeout, lambda job: job.state.ended)


@click.command(
    cls=Command,
    examples={
        "Hold job 3": "tracker hold 3",
        "Hold all the waiting jobs of a group": "tracker hold --group solver",
    },
)
@job_selection.jobs_or_filter
@_confirmation_timeout
@pass_session
def hold(
    session: Session, /, references: Sequence[str], timeout: timedelta, **filters: Any
) -> None:
    """Keep jobs from starting until they are released.

    Give either jobs or filters. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.

    A job that has already started cannot be held. If the scheduler does not confirm in time, the
    command exits with 1, and the request is carried out later.
    """

    def cannot_start(job: Job) -> bool:
        if job.state is State.PENDING:
            return job.wish is Action.HOLD
        return job.state is State.HELD and job.reason is not Reason.SUSPENDED and job.wish is None

    not_started = (State.PENDING, State.SUBMITTED, State.HELD)
    jobs = session.tracker.hold(
        job_selection.select_jobs(session, references, filters, not_started), timeout=timeout
    )
    _report_and_exit(session, Action.HOLD, jobs, timeout, cannot_start)


@click.command(
    cls=Command,
    examples={
        "Release job 4": "tracker release 4",
        "Release all the held jobs of a group": "tracker release --group solver",
    },
)
@job_selection.jobs_or_filter
@_confirmation_timeout
@pass_session
def release(
    session: Session, /, references: Sequence[str], timeout: timedelta, **filters: Any
) -> None:
    """Let held jobs start.

    Give either jobs or filters. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.

    If the scheduler does not confirm in time, the command exits with 1, and the request is carried
    out later.
    """
    from tracker.status import explain

    selected = job_selection.select_jobs(session, references, filters, (State.PENDING, State.HELD))
    before = session.tracker.get(selected)
    already_ended = {job.id for job in before if job.state.ended}

    def is_released(job: Job) -> bool:
        return job.id not in already_ended and job.state is not State.HELD and job.wish is None

    jobs = session.tracker.release(before, timeout=timeout)
    for warning in explain.exceeded_limits(session.context, jobs):
        say(f"Warning: {warning}")
    _report_and_exit(session, Action.RELEASE, jobs, timeout, is_released)


def _report_and_exit(
    session: Session,
    action: Action,
    jobs: Sequence[Job],
    timeout: timedelta,
    is_done: Callable[[Job], bool],
) -> None:
    """Print the jobs' states, explain where the action is not done, and exit with 1 if so.

    With a timeout of 0, a stored wish counts as done, because the user asked for no more.
    """
    from tracker.cli.progress import report
    from tracker.status import explain

    report(jobs)
    if not jobs:
        say(f"Nothing to {action}: no job that matches needs it.")
    unfinished = [job for job in jobs if not is_done(job) and (timeout or job.wish is not action)]
    for job in unfinished[:_MAX_EXPLAINED]:
        why = " ".join(explain.why(session.context, job.id))
        if job.wish is action:
            say(f"The {action} of job {job.id} stays on record, and will be tried again. {why}")
        elif not job.state.ended and explain.is_read_only(session.context, job.id):
            say(f"Cannot {action} job {job.id}: it was adopted read-only.")
        elif job.state.ended or job.state is State.RUNNING:
            progress = "ended" if job.state.ended else "started"
            say(f"Cannot {action} job {job.id}: it has {progress} already.")
        else:
            say(f"Cannot {action} job {job.id}. {why}")
    sys.exit(1 if unfinished else 0)
