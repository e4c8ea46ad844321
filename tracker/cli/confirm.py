"""This module waits for the scheduler's response to a submission, and tells the user about it."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta

from tracker.cli import transfer_bars
from tracker.cli.session import count, say
from tracker.context import Context
from tracker.core.arrays import whole_of
from tracker.core.errors import TrackerError, WaitTimeoutError
from tracker.core.job import JobSnapshot
from tracker.core.public import Job
from tracker.core.states import Reason, State
from tracker.core.units import format_duration
from tracker.daemon import confirming, waiting
from tracker.status import explain
from tracker.store import jobs as stored_jobs
from tracker.store import leases
from tracker.store.new_jobs import NewJob

BRIEFLY = timedelta(seconds=5)
"""A command that was not asked to confirm waits this long. Any other then says why it waits."""
_MAX_MESSAGES = 5

Doubt = Callable[[], str | None]
"""This returns the scheduler's words, if a test suggests that it cannot run the jobs."""


class SignalledError(Exception):
    """A signal has ended the wait."""


def confirm(
    context: Context,
    ids: Sequence[int],
    timeout: timedelta | None,
    *,
    skip_waiting: bool,
    doubt: Doubt | None,
    received: Sequence[int],
) -> list[Job]:
    """Wait until the scheduler has accepted or refused the jobs, and return them.

    Raise `WaitTimeoutError` after `timeout`, or `SignalledError` when `received` has a signal.
    """
    explain_at: float | None = time.monotonic() + BRIEFLY.total_seconds()

    def check_signals() -> None:
        if received:
            raise SignalledError

    def explain_once(jobs: Sequence[Job]) -> None:
        nonlocal explain_at
        if explain_at is not None and time.monotonic() > explain_at and not patience.has_run_out:
            explain_at = None
            if late := next(filter(confirming.is_unconfirmed, jobs), None):
                say(f"Still waiting for job {late.id}. {_why(context, late)}")

    patience = waiting.Patience(timeout, check_signals)
    with transfer_bars.with_bars(context, explain_once) as progress:
        jobs, is_done = confirming.wait_for_scheduler(
            context, ids, patience, progress, skip_waiting=skip_waiting, doubt=doubt
        )
    left = [job for job in jobs if _is_unsent(job)]
    if timeout is not None and left and not is_done and not any(map(confirming.was_refused, jobs)):
        raise WaitTimeoutError(
            f"after {format_duration(timeout)}, the scheduler has not confirmed {_name(left)}, "
            f"which the tracker keeps. {_why(context, left[0])}"
        )
    if left:
        say(f"The scheduler does not have {_name(left)} yet. {_why(context, left[0])}")
    return jobs


def confirm_briefly(
    context: Context, ids: Sequence[int], received: Sequence[int], doubt: Doubt | None = None
) -> list[Job]:
    """Confirm the jobs if that is quick. They are stored, so nothing else counts as a failure."""
    try:
        return confirm(context, ids, BRIEFLY, skip_waiting=True, doubt=doubt, received=received)
    except TrackerError as error:
        say(f"Note: {error}")
        return []


def report_refusals(context: Context, jobs: Sequence[Job], doubt: Doubt | None = None) -> bool:
    """Print the scheduler's words on jobs that cannot start, and return whether it refused any."""
    messages: dict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in jobs:
        detail = job.detail or explain.summary(job)
        if confirming.was_refused(job):
            how = "refused" if job.reason is Reason.REJECTED or job.wish else "did not get"
            # A job that Slurm refuses after its release has only a short code for a reason.
            detail += f"; {doubt()}" if job.native_id and doubt and doubt() else ""
            messages[f"{job.cluster} {how}", detail].append(job)
        elif job.state is State.SUBMITTED and context.clusters[job.cluster].can_never_start(detail):
            messages[f"Warning: as things are, {job.cluster} cannot start", detail].append(job)
        elif confirming.is_unchecked(context, job) and doubt and (words := doubt()):
            messages[f"Warning: {job.cluster} may yet refuse", words].append(job)
    for (what, detail), alike in list(messages.items())[:_MAX_MESSAGES]:
        say(f"{what} {_name(alike)}: {detail}")
    if len(messages) > _MAX_MESSAGES:
        say(f"For the others, see `tracker list --sweep {jobs[0].id}`.")
    return any(map(confirming.was_refused, jobs))


def parsable_ids(context: Context, jobs: Sequence[Job]) -> list[str]:
    """Return a line for each submission that was accepted, as `sbatch --parsable` prints it.

    Off Slurm the id is the tracker's, since that is what `--dependency` takes there.
    """
    lines: dict[object, str] = {}
    with context.database.read() as connection:
        for job in jobs:
            if confirming.was_refused(job):
                continue
            if not context.clusters[job.cluster].is_slurm:
                lines[job.array_id or job.id] = str(job.array_id or job.id)
            elif job.native_id and (whole := whole_of(job.native_id)) not in lines:
                realm = stored_jobs.get(connection, job.id).attempt.realm
                lines[whole] = f"{whole};{realm}" if realm else whole
    return list(lines.values())


def describe_missing_daemon(
    context: Context,
    latest: Sequence[Job],
    new: Sequence[NewJob | JobSnapshot],
    selection: str = "",
) -> str:
    """Say what will not happen to these jobs for want of a daemon. It is empty if there is one.

    `selection` has the arguments by which a command finds the jobs, unless they are one sweep.
    """
    with context.database.read() as connection:
        holders = leases.holders(connection)
    jobs = [
        job
        for job in latest
        if (job.stage or not job.state.ended) and leases.for_cluster(job.cluster) not in holders
    ]
    if not jobs:
        return ""
    unsent = list(filter(_is_unsent, jobs))
    # A release may have been sent, although no poll has confirmed it.
    will = "will" if all(job.state is State.PENDING for job in unsent) else "may"
    consequences = {
        f"{_name(unsent)} {will} not start" if unsent else "": bool(unsent),
        "the states in `tracker list` will fall behind": True,
        "no job will be retried": any(job.policy.retries for job in new),
        "no result will be checked": any(job.policy.reviewed for job in new),
        "no cleanup will run": any(job.policy.cleanup for job in new),
        "no report will be sent": any(job.targets for job in new),
    }
    clusters = ", ".join(sorted({job.cluster for job in jobs}))
    sent = [job for job in jobs if not confirming.is_unconfirmed(job) and not job.state.ended]
    goes_on = f" The scheduler has {_name(sent)} already." if sent else ""
    selection = selection or (f"--sweep {latest[0].id}" if latest[1:] else str(latest[0].id))
    return "\n".join(
        [
            f"No daemon is running for {clusters}.{goes_on} Without a daemon:",
            *(f"  - {consequence}" for consequence, applies in consequences.items() if applies),
            f"Start one with `tracker run --detach`, or run `tracker wait {selection}`.",
        ]
    )


def _is_unsent(job: Job) -> bool:
    return confirming.is_unconfirmed(job) and not confirming.was_refused(job)


def _why(context: Context, job: Job) -> str:
    return " ".join(explain.why(context, job.id, mention_daemon=False))


def _name(jobs: Sequence[Job]) -> str:
    others = f" and {count(len(jobs) - 1, 'other')}" if jobs[1:] else ""
    return f"job {jobs[0].id}{others}"
