"""Waits until the scheduler has accepted new jobs and released them, or has refused them."""

import math
import time
from collections.abc import Callable, Sequence

from tracker.context import Context
from tracker.core.public import Job, Progress
from tracker.core.states import Action, Reason, Stage, State
from tracker.daemon import waiting
from tracker.engine import admit, submission_plan, submit_pace
from tracker.store import pending, queries

_REFUSALS = (Reason.REJECTED, Reason.PREPARE_FAILED, Reason.DEPENDENCY)
_AT_WORK = (Stage.PREPARING, Stage.UPLOADING)
_CHECK_SECONDS = 10


def was_refused(job: Job) -> bool:
    """Return whether the job will never start, because the scheduler would not have it.

    A job that the scheduler finds impossible only after its release is cancelled first.
    """
    if job.state.ended:
        return job.reason in _REFUSALS or not job.attempt
    return job.state is State.SUBMITTED and job.wish is Action.CANCEL


def is_unconfirmed(job: Job) -> bool:
    """Return whether the scheduler has yet to accept the job and release it.

    A pending job that has a reason has run already, and waits for a retry.
    """
    if job.state is State.PENDING:
        return job.reason is None
    return not job.state.ended and job.wish is not None


def is_unchecked(context: Context, job: Job) -> bool:
    """Return whether the job is queued, but the scheduler may still refuse its resources."""
    cluster = context.clusters[job.cluster]
    return job.state is State.SUBMITTED and cluster.has_yet_to_check(job.detail or "")


def wait_for_scheduler(
    context: Context,
    ids: Sequence[int],
    patience: waiting.Patience,
    progress: Progress,
    *,
    skip_waiting: bool,
    doubt: Callable[[], str | None] | None,
) -> tuple[list[Job], bool]:
    """Wait until no job is unconfirmed. Return the jobs, and whether that happened in time.

    With `skip_waiting`, the wait also ends when all that are left wait for a dependency or a slot.
    Slurm checks a job's resources some seconds after its release. That is waited for too, unless
    `doubt` can test the jobs and finds nothing.
    """
    is_done, check_deadline = False, math.inf

    def awaited(jobs: Sequence[Job]) -> Sequence[Job]:
        nonlocal is_done, check_deadline
        left = list(filter(is_unconfirmed, jobs))
        unchecked = [job for job in jobs if is_unchecked(context, job)]
        is_done = not left or (skip_waiting and _all_wait_their_turn(context, left))
        if is_done:
            check_deadline = min(check_deadline, time.monotonic() + _CHECK_SECONDS)
            if not unchecked or time.monotonic() > check_deadline or (doubt and not doubt()):
                return []
        return [*left, *unchecked]

    jobs = waiting.work_until_done(context, ids, awaited, patience, progress)
    return jobs, is_done


def _all_wait_their_turn(context: Context, jobs: Sequence[Job]) -> bool:
    """Return whether each of the jobs waits for a dependency or a slot.

    Admission is looked at before submission, and the jobs last, so none can move on unseen.
    """
    if any(job.attempt and job.stage is not Stage.WAITING for job in jobs):
        return False
    ids = [job.id for job in jobs]
    if any(job.stage is Stage.WAITING for job in jobs):
        planned = admit.plan(context)
        if {*planned.admitted, *planned.failed_dependencies}.intersection(ids):
            return False
    full = {name for name in {job.cluster for job in jobs} if _is_full(context, name)}
    with context.database.read() as connection:
        return all(
            job.stage is Stage.WAITING
            or (job.cluster in full and job.stage not in _AT_WORK and not job.attempt)
            for job in queries.get(connection, ids)
        )


def _is_full(context: Context, cluster: str) -> bool:
    """Return whether jobs are ready, but the cluster's limit or their array's leaves no room."""
    if submission_plan.plan(context, context.clusters[cluster], submit_pace.SMALLEST_BATCH):
        return False
    with context.database.read() as connection:
        return bool(pending.ready(connection, cluster, context.now(), 1))
