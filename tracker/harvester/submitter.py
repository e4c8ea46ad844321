"""The submitter makes a batch script for each worker, and submits it."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tracker import (
    ClusterHealth,
    InputError,
    Job,
    State,
    Tracker,
    TrackerError,
    WaitTimeoutError,
)
from tracker.harvester import worker_jobs
from tracker.harvester.plugin import Plugin, Worker, describe_error, describe_job
from tracker.harvester.template import Template
from tracker.harvester.worker_jobs import Found

Result = tuple[bool | None, str]
"""True means submitted. After False, Harvester fails the worker's PanDA jobs. After None, it tries
them again in another worker.
"""

_NAMES_ITS_DIRECTORY = re.compile(r"^(#COBALT\b.*\s--cwd\b|\s*(?i:initial_?dir)\s*=)", re.MULTILINE)


class Submitter(Plugin):
    """This is the plugin for a queue's `submitter`."""

    def submit_workers(self, workspec_list: Sequence[Worker]) -> list[Result]:
        """Submit the workers, set their `batchID`, and return a result for each, in order.

        A worker that has been submitted before keeps its job.
        """
        workers = list(workspec_list)
        try:
            with self._open() as tracker:
                return self._submit(tracker, workers)
        except TrackerError as error:
            return [(None, str(error))] * len(workers)

    def _submit(self, tracker: Tracker, workers: Sequence[Worker]) -> list[Result]:
        """Submit the workers, and cancel each job that does not get through.

        Harvester gives up a worker that it could not submit, so its job must not run later.
        """
        cluster = tracker.health(self.cluster)
        if cluster.paused:
            raise TrackerError(f"{cluster.name} is paused; `tracker status` says why")
        template = Template(vars(self), cluster.scheduler)
        template.make_log_directory()
        stored = [_store(tracker, cluster, template, worker) for worker in workers]
        jobs = worker_jobs.all_jobs(stored)
        try:
            late = self._wait(tracker, jobs)
            return [
                _conclude(tracker, template, worker, item, late)
                for worker, item in zip(workers, stored, strict=True)
            ]
        except Exception:
            tracker.cancel(jobs, timeout=0)
            raise

    def _wait(self, tracker: Tracker, jobs: Sequence[Job]) -> dict[int, str]:
        """Wait for as long as jobs are being submitted, and return what holds up each other one."""
        left, before = list(jobs), len(jobs) + 1
        while 0 < len(left) < before:
            with suppress(WaitTimeoutError):
                tracker.wait_submitted(left, timeout=self._timeout)
            before = len(left)
            left = [job for job in tracker.get(left) if job.state is State.PENDING]
        cause = tracker.health(self.cluster).error or "the cluster takes no more jobs just now"
        return {job.id: job.detail or cause for job in left}


def _store(tracker: Tracker, cluster: ClusterHealth, template: Template, worker: Worker) -> Found:
    """Return the worker's jobs, after storing them if the worker is new."""
    try:
        template.set_cores(worker)
        key = worker_jobs.key_of(worker, cluster.name)
        if jobs := tracker.list(key=key):
            return _use_again(tracker, worker, jobs)
        script, text = template.script_path(worker), template.fill(worker)
        _write_script(script, text)
        workdir = None if _NAMES_ITS_DIRECTORY.search(text) else script.parent
        labels = worker_jobs.labels_of(worker)
        tracker.submit(script, workdir=workdir, cluster=cluster.name, key=key, labels=labels)
        return tracker.list(key=key)
    except Exception as error:
        return error


def _use_again(tracker: Tracker, worker: Worker, jobs: Sequence[Job]) -> Sequence[Job]:
    """Return the jobs that an earlier call stored. Those that it cancelled get another try."""
    if worker_jobs.predates(jobs[0].created_at, worker):
        raise TrackerError(
            f"tracker job {jobs[0].id} belongs to an earlier worker with this id and access point; "
            "if Harvester has a new database, run `tracker prune` or change the access points"
        )
    if given_up := [job for job in jobs if job.state is State.CANCELLED and not job.native_id]:
        tracker.replay(given_up, resubmit=True, timeout=0)
    return jobs


def _write_script(path: Path, text: str) -> None:
    """Write the script in one step, so that a call in another thread never reads a part of it."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "wb") as file:
        file.write(text.encode())
        os.fchmod(descriptor, 0o764)  # Harvester's own submitters give their scripts this mode.
    Path(temporary).replace(path)


def _conclude(
    tracker: Tracker, template: Template, worker: Worker, stored: Found, late: dict[int, str]
) -> Result:
    """Give a worker its batchID and log files, or cancel it if it is late. Return its result."""
    if isinstance(stored, Exception):
        return (False if isinstance(stored, InputError) else None), describe_error(stored)
    if causes := [late[job.id] for job in stored if job.id in late]:
        tracker.cancel(stored, timeout=0)
        return None, f"it was not submitted in time, and has been cancelled: {causes[0]}"
    job = tracker.get(stored[0])
    if job.native_id is None:
        return (False if job.state is State.FAILED else None), describe_job(job)
    worker.batchID = job.native_id
    try:
        script = template.script_path(worker).read_text("utf-8")
        for kind, address in template.log_files(worker, script).items():
            worker.set_log_file(kind, address)
    except Exception as error:  # The job is in the queue, so Harvester must hear of it.
        return True, f"its log files could not be set: {describe_error(error)}"
    return True, ""
