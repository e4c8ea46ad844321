"""The sweeper kills workers, and removes their directories."""

import shutil
from collections.abc import Mapping, Sequence

from tracker import InputError, Job, JobNotFoundError, Tracker, TrackerError
from tracker.harvester import worker_jobs
from tracker.harvester.plugin import Plugin, Worker, describe_error, describe_job
from tracker.harvester.worker_jobs import Found

Result = tuple[bool, str]


class Sweeper(Plugin):
    """This is the plugin for a queue's `sweeper`."""

    def kill_workers(self, workspec_list: Sequence[Worker]) -> list[Result]:
        """Cancel the workers' jobs, and return whether each worker is now certain to be over.

        Harvester calls this for ended workers too, before it sweeps them.
        """
        workers = list(workspec_list)
        try:
            with self._open() as tracker:
                found = self._find(tracker, workers)
                jobs = worker_jobs.all_jobs(found)
                after = {job.id: job for job in tracker.cancel(jobs, timeout=self._timeout)}
        except TrackerError as error:
            return [(False, str(error))] * len(workers)
        return [_is_over(item, after) for item in found]

    def kill_worker(self, workspec: Worker) -> Result:
        """Kill one worker. Harvester's RPC middleware has no call for several."""
        return self.kill_workers([workspec])[0]

    def sweep_worker(self, workspec: Worker) -> Result:
        """Remove the worker's access point, unless its job may still be using it.

        After a result of False, Harvester keeps the worker, and tries again later.
        """
        try:
            with self._open() as tracker:
                is_over, why_not = self._check(tracker, workspec)
            if not is_over:
                return False, why_not
            if (directory := worker_jobs.access_point(workspec)).exists():
                shutil.rmtree(directory)
        except (TrackerError, OSError) as error:
            return False, str(error)
        return True, ""

    def _find(self, tracker: Tracker, workers: Sequence[Worker]) -> list[Found]:
        return worker_jobs.find(tracker, tracker.health(self.cluster), workers, self.submissionHost)

    def _check(self, tracker: Tracker, worker: Worker) -> Result:
        (found,) = self._find(tracker, [worker])
        jobs = worker_jobs.all_jobs([found])
        if not all(job.state.ended for job in jobs):
            tracker.health(self.cluster, poll=True, timeout=self._timeout)
        return _is_over(found, {job.id: job for job in tracker.get(jobs)})


def _is_over(found: Found, latest: Mapping[int, Job]) -> Result:
    """Return whether a worker has no live job, given the latest state of each job."""
    if isinstance(found, Exception):
        has_no_job = isinstance(found, InputError | JobNotFoundError)
        return has_no_job, describe_error(found)
    for job in (latest[job.id] for job in found):
        if not job.state.ended:
            unconfirmed = "; its cancel is not confirmed yet" if job.wish == "cancel" else ""
            return False, describe_job(job) + unconfirmed
    return True, ""
