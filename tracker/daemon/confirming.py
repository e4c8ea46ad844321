"""Waits until the scheduler has accepted new jobs and released them, or has refused them."""

from collections.abc import Sequence

from tracker.context import Context
from tracker.core.public import Job, Progress
from tracker.core.states import Reason, Stage, State
from tracker.daemon import waiting
from tracker.engine import admit, submit
from tracker.store import pending, queries

_REFUSALS = (Reason.REJECTED, Reason.PREPARE_FAILED, Reason.DEPENDENCY)


def was_refused(job: Job) -> bool:
    """Return whether the job has ended without the scheduler having let it into its queue."""
    return job.state.ended and (job.reason in _REFUSALS or not job.attempt)


def is_unconfirmed(job: Job) -> bool:
    """Return whether the scheduler has yet to accept the job and release it.

    A pending job that has a reason has run already, and waits for a retry.
    """
    if job.state is State.PENDING:
        return job.reason is None
    return not job.state.ended and job.wish is not None


def wait_for_scheduler(
    context: Context,
    ids: Sequence[int],
    patience: waiting.Patience,
    progress: Progress,
    *,
    skip_waiting: bool,
) -> tuple[list[Job], bool]:
    """Wait until no job is unconfirmed. Return the jobs, and whether that happened in time.

    With `skip_waiting`, the wait also ends when all that are left wait for a dependency or a slot.
    """
    is_done = False

    def awaited(jobs: Sequence[Job]) -> Sequence[Job]:
        nonlocal is_done
        left = list(filter(is_unconfirmed, jobs))
        is_done = not left or (skip_waiting and _all_wait_their_turn(context, left))
        return [] if is_done else left

    waiting.work_until_done(context, ids, awaited, patience, progress)
    with context.database.read() as connection:
        return queries.get(connection, ids), is_done


def _all_wait_their_turn(context: Context, jobs: Sequence[Job]) -> bool:
    """Return whether each of the jobs waits for a dependency or a slot.

    Admission is looked at before submission, and the jobs last, so none can move on unseen.
    """
    if any(job.state is not State.PENDING or job.attempt for job in jobs):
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
            or (job.cluster in full and job.stage is not Stage.PREPARING and not job.attempt)
            for job in queries.get(connection, ids)
        )


def _is_full(context: Context, cluster: str) -> bool:
    """Return whether jobs are ready, but the cluster's limit or their array's leaves no room."""
    if submit.plan(context, context.clusters[cluster], submit.BATCH):
        return False
    with context.database.read() as connection:
        return bool(pending.ready(connection, cluster, context.now(), 1))
