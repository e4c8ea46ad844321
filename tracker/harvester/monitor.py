"""The monitor tells Harvester the status of its workers."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from tracker import Job, Reason, State, Tracker, TrackerError
from tracker.harvester import worker_jobs
from tracker.harvester.plugin import Plugin, Worker, describe_error, describe_job, number
from tracker.harvester.worker_jobs import Found

Status = tuple[str | None, str]
"""This is a worker's status, or None if that cannot be told, with a message."""

_STATUSES = {
    State.RUNNING: "running",
    State.SUBMITTED: "submitted",
    State.HELD: "submitted",
    State.PENDING: "submitted",
    State.FAILED: "failed",
    State.CANCELLED: "cancelled",
    State.FINISHED: "finished",
}
"""If a worker has several jobs, the first of these states that any of them is in decides."""
_DEFAULT_HELD_SECONDS = 3600


class Monitor(Plugin):
    """This is the plugin for a queue's `monitor`."""

    def check_workers(self, workspec_list: Sequence[Worker]) -> tuple[bool, list[Status]]:
        """Poll the cluster once, and return each worker's status and a message, in order."""
        workers = list(workspec_list)
        try:
            with self._open() as tracker:
                return True, self._check(tracker, workers) if workers else []
        except TrackerError as error:
            return True, [(None, str(error))] * len(workers)

    def _check(self, tracker: Tracker, workers: Sequence[Worker]) -> list[Status]:
        cluster, problem = tracker.health(self.cluster), None
        try:
            cluster = tracker.health(self.cluster, poll=True, timeout=self._timeout)
        except TrackerError as error:
            problem = str(error)
        if cluster.reached_at != cluster.polled_at:
            problem = problem or f"{cluster.name} is unreachable: {cluster.error}"

        found = worker_jobs.find(tracker, cluster, workers, self.submissionHost)
        live = [job for job in worker_jobs.all_jobs(found) if not job.state.ended]
        doubts: dict[int, str] = {}
        if problem:
            doubts = {job.id: problem for job in live}
        elif cluster.error and live:
            # The poll failed for some jobs, as when accounting is down. A dry run tells for which.
            replayed = tracker.replay(live, dry_run=True)
            doubts = {result.id: result.problem for result in replayed if result.problem}
        if cluster.scheduler == "htcondor":
            self._cancel_if_held_too_long(tracker, [job for job in live if job.id not in doubts])
        return [_report(worker, item, doubts) for worker, item in zip(workers, found, strict=True)]

    def _cancel_if_held_too_long(self, tracker: Tracker, jobs: Sequence[Job]) -> None:
        """Cancel the jobs that HTCondor has held for `heldTimeout`, as Harvester's monitor does.

        HTCondor holds a job that has gone wrong, so its worker would otherwise never end. The next
        call reports the cancel.
        """
        limit, now = number(vars(self), "heldTimeout", _DEFAULT_HELD_SECONDS), datetime.now(UTC)
        held = [job for job in jobs if job.state is State.HELD and job.reason is Reason.SCHEDULER]
        late = [job for job in held if (now - _held_since(tracker, job)).total_seconds() > limit]
        if late:
            tracker.cancel(late, timeout=0)


def _held_since(tracker: Tracker, job: Job) -> datetime:
    steps = tracker.history(job)
    return max(step.occurred_at for step in steps if step.from_state is not step.to_state)


def _report(worker: Worker, found: Found, doubts: Mapping[int, str]) -> Status:
    """Return a worker's status, and give the worker its exit code if it has one.

    `doubts` says, by job, why a stored state may be out of date.
    """
    if isinstance(found, Exception):
        return None, describe_error(found)
    job = min(found, key=_precedence)
    if job.id in doubts:
        return None, doubts[job.id]
    if job.exit_code is not None and job.state.ended:
        worker.nativeExitCode = job.exit_code
    return _STATUSES[job.state], describe_job(job)


def _precedence(job: Job) -> int:
    return list(_STATUSES).index(job.state)
