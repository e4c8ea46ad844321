"""Finds the files that hold a job's output."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.arrays import split_task
from tracker.core.job import Attempt
from tracker.core.public import Job
from tracker.core.records import ExitFile
from tracker.core.states import Hook, Reason
from tracker.engine import hooks
from tracker.hosts.operations import Stat
from tracker.jobfiles import output_patterns
from tracker.store import jobs


class Outputs(NamedTuple):
    output: PurePath
    error: PurePath | None
    """The error file, or None if errors go to the output file."""


def locate(context: Context, job: Job) -> Outputs | None:
    """Return the output files of the job's latest attempt.

    The result is None until that attempt has started, because an older file may have the same name.
    Raise `OSError` if a file that records the names cannot be read.
    """
    with context.database.read() as connection:
        snapshot, spec = jobs.get(connection, job.id), jobs.get_specs(connection, [job.id])[job.id]
    if job.reason is Reason.PREPARE_FAILED:
        return Outputs(hooks.log_of(context, snapshot, Hook.PREPARE), None)
    attempt, files = snapshot.latest, context.files(snapshot)
    if (
        attempt is None
        or attempt.native_id is None
        or (snapshot.policy.adopted and not spec.output)
    ):
        return None
    patterns = (spec.output or files.output, spec.error or spec.output or files.output)
    exits: Sequence[ExitFile] = ()
    try:
        exits = files.exits()
    except OSError:
        # Most jobs can do without, but a task may know its own job id from nowhere else.
        if job.array_index is not None and (spec.output or spec.error):
            raise
    output, error = map(PurePath, map(expander(job, attempt, exits), patterns))
    if not (exits or attempt.runs):
        # A script that runs without a wrapper leaves no exit file. But if the name of its output is
        # the attempt's alone, that file shows the start before the next poll does.
        is_its_own = spec.output is None or "%j" in spec.output
        if not (is_its_own and files.host.do(Stat(output))):
            return None
    if output_patterns.has_unknown_fields(*patterns) and len(both := files.recorded_outputs()) == 2:
        output, error = both
    return Outputs(output, None if error == output else error)


def expander(job: Job, attempt: Attempt, exits: Sequence[ExitFile]) -> Callable[[str], str]:
    """Return a function that expands sbatch's fields, such as `%j`, for one attempt."""
    own_id, task = str(attempt.native_id), None
    array, index = split_task(own_id)
    if index is not None:
        own_id = next((file.own_id for file in exits if file.own_id), own_id)
        # A row of a sweep may have another index in the scheduler's array than its own.
        task = (array, index if job.array_index is None else job.array_index)
    # The scheduler has no arrays, so the task was submitted alone.
    elif job.array_index is not None:
        task = (str(job.array_id), job.array_index)
    return partial(
        output_patterns.expand,
        own_id=own_id,
        name=job.name,
        user=job.owner,
        hosts=attempt.hosts,
        task=task,
    )


def of_hooks(context: Context, job: Job) -> list[PurePath]:
    """Return the log files of the job's prepare and cleanup commands."""
    with context.database.read() as connection:
        snapshot = jobs.get(connection, job.id)
    return [hooks.log_of(context, snapshot, hook) for hook in Hook]
