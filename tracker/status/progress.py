"""Finds what keeps the tracker's own work from making progress: workers, and jobs that they skip.

`status`, `stuck`, `doctor` and `/healthz` all judge by this, so they cannot disagree.
"""

from collections.abc import Iterator, Sequence

from tracker.context import Context
from tracker.core.states import Step
from tracker.core.units import format_duration
from tracker.status import workers
from tracker.status.findings import Stuck
from tracker.store import faults, pending
from tracker.store.faults import Fault

STEPS = {
    Step.SET_UP: "it could not be submitted",
    Step.SUBMIT: "it could not be submitted",
    Step.QUOTA: "the scheduler has refused it",
    Step.POLL: "its state could not be found out",
    Step.HOOK: "its hook could not be run",
    Step.VERIFY: "its result could not be verified",
    Step.UPLOAD: "its files could not be uploaded",
    Step.DOWNLOAD: "its files could not be fetched",
}
_NEXT_STEPS = {
    "failing": "fix what the error names, and the work goes on by itself; the log has more",
    "stalled": "look for a mount or a command that hangs; then `tracker stop`, and start it again",
}


def stuck_workers(context: Context) -> Iterator[Stuck]:
    """Describe the workers that have been failing, or have stalled, for `stuck_after`."""
    for status in (w for w in workers.statuses(context).values() if w.needs_a_person):
        is_cluster = status.kind == "cluster"
        yield Stuck(
            job_id=None,
            cluster=status.name if is_cluster else None,
            cause=status.health,
            words=status.describe(context.now()),
            next_step=_NEXT_STEPS[status.health],
            said=status.error,
            service=None if is_cluster else f"{status.kind} {status.name}",
        )


def skipped_jobs(context: Context) -> Iterator[Stuck]:
    """Describe the jobs that a worker has had to skip at every try for `stuck_after`."""
    for fault in _old_faults(context):
        if fault.step is not Step.QUOTA:
            step = f"fix that, and the job goes on by itself; or `tracker cancel {fault.job_id}`"
            yield _describe(context, fault, "skipped", step)


def refused_jobs(context: Context) -> Iterator[Stuck]:
    """Describe the jobs that a quota has refused for `stuck_after`, with no turn to wait for.

    A job waits its turn if the scheduler has another job that counts against the same quotas.
    """
    refused = [fault for fault in _old_faults(context) if fault.step is Step.QUOTA]
    with context.database.read() as connection:
        with_no_turn: set[int] = set()
        for cluster in {fault.cluster for fault in refused}:
            ids = [fault.job_id for fault in refused if fault.cluster == cluster]
            with_no_turn |= pending.with_no_turn(connection, cluster, ids)
    for fault in refused:
        if fault.job_id in with_no_turn:
            step = (
                "no job like it is in the queue, so waiting may not help; ask the administrators "
                f"about the limit, or `tracker cancel {fault.job_id}` and submit it elsewhere"
            )
            yield _describe(context, fault, "refused", step)


def problems(context: Context) -> list[Stuck]:
    """Return the workers and the jobs on which the tracker itself has long made no progress."""
    return [*stuck_workers(context), *skipped_jobs(context)]


def _old_faults(context: Context) -> Sequence[Fault]:
    now = context.now()
    with context.database.read() as connection:
        found = faults.current(connection)
    return [f for f in found if now - f.since >= workers.stuck_after(context, f.cluster)]


def _describe(context: Context, fault: Fault, cause: str, next_step: str) -> Stuck:
    words = f"for {format_duration(context.now() - fault.since)}, {STEPS[fault.step]}"
    return Stuck(fault.job_id, fault.cluster, cause, words, next_step, fault.error)
