"""This module finds the tracker's jobs for Harvester's workers, and adopts those that it lacks.

A worker has one job, or one for each task if its template asks for an array.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tracker import ClusterHealth, InputError, Job, JobNotFoundError, Tracker, TrackerError
from tracker.harvester.plugin import Worker

Found = Sequence[Job] | Exception
"""These are a worker's jobs, or the reason why they could not be found."""

_LABEL = "harvester.worker"
_CLOCK_SKEW = timedelta(minutes=5)


def key_of(worker: Worker, cluster: str) -> str:
    """Return the key under which a worker is submitted.

    Two Harvesters that share a tracker have the same worker ids, but different access points.
    """
    place = hashlib.sha256(os.fsencode(f"{cluster}:{access_point(worker)}")).hexdigest()
    return f"harvester-{worker.workerID}-{place[:12]}"


def labels_of(worker: Worker) -> dict[str, str]:
    return {_LABEL: str(worker.workerID)}


def access_point(worker: Worker) -> Path:
    """Return the worker's directory. An empty path is refused, as it would mean the current one."""
    if not (given := worker.get_access_point()):
        raise InputError(f"worker {worker.workerID} has no access point")
    return Path(given).absolute()


def predates(time: datetime | None, worker: Worker) -> bool:
    """Return whether a time is clearly before Harvester created the worker."""
    if time is None or (created := getattr(worker, "creationTime", None)) is None:
        return False
    return time + _CLOCK_SKEW < datetime.fromisoformat(created.isoformat()).replace(tzinfo=UTC)


def all_jobs(found: Iterable[Found]) -> list[Job]:
    return [job for item in found if not isinstance(item, Exception) for job in item]


def find(
    tracker: Tracker, cluster: ClusterHealth, workers: Sequence[Worker], submission_host: str
) -> list[Found]:
    """Return each worker's jobs, in order. All the workers that are new are adopted together.

    On HTCondor, `submission_host` is Harvester's name for the schedd that the cluster asks.
    """
    found: dict[int, Found] = {}
    unseen: dict[int, str] = {}
    options: dict[str, Any] = {}
    for position, worker in enumerate(workers):
        try:
            if cluster.scheduler == "htcondor":
                _require_schedd(worker, submission_host)
            if jobs := _seen_before(tracker, cluster.name, worker):
                found[position] = jobs
            elif batch_id := _batch_id(worker):
                options[batch_id] = _adoption_options(worker, cluster)
                unseen[position] = batch_id
            else:
                found[position] = JobNotFoundError(f"worker {worker.workerID} has no batchID")
        except Exception as error:
            found[position] = error

    adopted = _adopt(tracker, cluster.name, options)
    for position, batch_id in unseen.items():
        try:
            found[position] = _settle(tracker, cluster.name, workers[position], adopted[batch_id])
        except Exception as error:
            found[position] = error
    return [found[position] for position in range(len(workers))]


def _require_schedd(worker: Worker, submission_host: str) -> None:
    """Refuse a worker of another schedd, since its batchID names an unrelated job on this one."""
    if (host := getattr(worker, "submissionHost", None)) and host != submission_host:
        raise TrackerError(
            f"worker {worker.workerID} was submitted to {host!r}, and the setting submissionHost "
            f"says that the cluster is {submission_host!r}"
        )


def _seen_before(tracker: Tracker, cluster: str, worker: Worker) -> list[Job]:
    """Return the jobs that the plugins have submitted or adopted for this worker, if any."""
    batch_id = _batch_id(worker)
    submitted = tracker.list(key=key_of(worker, cluster))
    if submitted and batch_id in (None, submitted[0].native_id):
        return submitted
    return [job for job in _with_batch_id(tracker, cluster, worker) if _LABEL in job.labels]


def _settle(tracker: Tracker, cluster: str, worker: Worker, adopted: Found) -> Found:
    """Return a new worker's jobs, given what came of adopting its batchID."""
    if isinstance(adopted, Exception):
        # The scheduler may have forgotten a job that someone else had the tracker follow.
        return _with_batch_id(tracker, cluster, worker) or adopted
    if any(predates(job.ended_at, worker) for job in adopted):
        return JobNotFoundError(f"{cluster} knows only an older job with the id {worker.batchID}")
    return adopted


def _batch_id(worker: Worker) -> str | None:
    return None if worker.batchID is None else str(worker.batchID).strip() or None


def _with_batch_id(tracker: Tracker, cluster: str, worker: Worker) -> list[Job]:
    """Return the latest jobs that had the worker's batchID, unless they are clearly not its own."""
    with suppress(InputError, JobNotFoundError):
        jobs = tracker.get([f"{cluster}:{_batch_id(worker) or ''}"])
        labels = (None, str(worker.workerID))
        return [
            job
            for job in jobs
            if job.labels.get(_LABEL) in labels and not predates(job.ended_at, worker)
        ]
    return []


def _adoption_options(worker: Worker, cluster: ClusterHealth) -> dict[str, Any]:
    options: dict[str, Any] = {"labels": labels_of(worker)}
    if cluster.scheduler == "cobalt":
        options["scheduler_log"] = _as_pattern(str(access_point(worker) / "cobalt.log"))
    return options


def _as_pattern(path: str) -> str:
    """Escape a path for an option that takes sbatch's file name patterns."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _adopt(tracker: Tracker, cluster: str, options: dict[str, Any]) -> dict[str, Found]:
    try:
        results = tracker.adopt_each(options, cluster=cluster) if options else []
    except TrackerError as error:
        # An `InputError` would read as a fault of each worker's own.
        return dict.fromkeys(options, TrackerError(str(error)))
    return {result.native_id: result.error or result.jobs for result in results}
