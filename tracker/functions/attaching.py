"""This module gives a future for a job that any process has submitted."""

import json
from pathlib import PurePath
from typing import Any

from tracker.core.errors import InputError, TrackerError
from tracker.core.public import Job
from tracker.functions import runner
from tracker.functions.call_files import ABOUT, BLOCK
from tracker.functions.future import FollowedJob, JobFuture
from tracker.functions.watcher import Watcher
from tracker.hosts.operations import Read
from tracker.store import jobs
from tracker.system.files import describe
from tracker.system.processes import user_name


def future_of(watcher: Watcher, job: Job) -> JobFuture[Any]:
    """Return a future for the job's call. For a task with a chunk, it gives a list of results."""
    watcher.require_open()
    context = watcher.context
    with context.database.read() as connection:
        directory = jobs.get_specs(connection, [job.id])[job.id].calls
    if directory is None:
        raise InputError(f"job {job.id} does not call a function, so it has no result; use wait")
    if job.owner != user_name():
        raise InputError(f"job {job.id} belongs to {job.owner}, and only they can load its result")
    if job.cluster not in context.clusters:
        raise InputError(f"the cluster {job.cluster!r} of job {job.id} is not in the settings")
    try:
        content = context.host_of(job.cluster).do(Read(PurePath(directory, ABOUT), BLOCK))
        about = json.loads(content.data)
    except (OSError, ValueError) as error:
        cause = describe(error) if isinstance(error, OSError) else error
        raise TrackerError(f"cannot read what job {job.id} calls: {cause}") from error
    if about["python"] != runner.python_version():
        raise InputError(
            f"job {job.id} was submitted by {about['python']}, and {runner.python_version()} "
            "cannot safely load its result"
        )
    size = about["chunksize"]
    calls = min(size, about["calls"] - (job.array_index or 0) * size)
    followed = FollowedJob(job, calls, as_list=size > 1)
    (future,) = followed.open_futures
    watcher.follow([followed])
    return future
