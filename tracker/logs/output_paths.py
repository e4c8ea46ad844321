"""Finds the files that hold a job's output."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.arrays import split_task
from tracker.core.job import Attempt, JobSnapshot
from tracker.core.public import Job
from tracker.core.records import ExitFile
from tracker.core.spec import Spec
from tracker.core.states import Hook, Reason
from tracker.hosts.operations import Outcomes, Stat
from tracker.jobfiles import output_patterns
from tracker.jobfiles.wrapper import AttemptFiles
from tracker.store import jobs, specs


class Outputs(NamedTuple):
    output: PurePath
    error: PurePath | None
    """The error file, or None if errors go to the output file."""


class Overwritten(NamedTuple):
    """An attempt's file has been written to again, by the later attempt with the number `by`."""

    path: PurePath
    by: int


Located = Outputs | OSError | None


def locate(context: Context, job: Job) -> Outputs | None:
    """Return the output files of the job's latest attempt.

    The result is None until that attempt has started, because an older file may have the same name.
    Raise `OSError` if a file that records the names cannot be read.
    """
    (found,) = locate_each(context, [job])
    if isinstance(found, OSError):
        raise found
    return found


def locate_each(context: Context, wanted: Sequence[Job]) -> list[Located]:
    """Return what `locate` would return or raise for each of these jobs of one cluster."""
    with context.database.read() as connection:
        snapshots = jobs.get_many(connection, [job.id for job in wanted])
    found = {snapshot.id: files for snapshot, files in _locate(context, wanted, snapshots)}
    for snapshot in snapshots:
        if snapshot.reason is Reason.PREPARE_FAILED:
            found[snapshot.id] = Outputs(of_hook(context, snapshot, Hook.PREPARE), None)
    return [found.get(job.id) for job in wanted]


def of_attempt(context: Context, wanted: Sequence[Job], number: int) -> list[Located | Overwritten]:
    """Return the files of the attempt with this number, for each of these jobs of one cluster."""
    with context.database.read() as connection:
        snapshots = list(jobs.at_each_attempt(connection, [job.id for job in wanted], number))
    found: dict[int, Located | Overwritten] = {}
    for snapshot, files in _locate(context, wanted, snapshots):
        own = found.get(snapshot.id)
        if snapshot.attempt.number == number:
            found[snapshot.id] = _or_kept_copies(context.files(snapshot), files)
        elif isinstance(own, Outputs) and isinstance(files, Outputs):
            shared = next((path for path in own if path and path in files), None)
            found[snapshot.id] = Overwritten(shared, snapshot.attempt.number) if shared else own
    return [found.get(job.id) for job in wanted]


def _locate(
    context: Context, wanted: Sequence[Job], snapshots: Sequence[JobSnapshot]
) -> Iterator[tuple[JobSnapshot, Located]]:
    """Yield the files of each snapshot's attempt, if the scheduler has had that attempt."""
    by_id = {job.id: job for job in wanted}
    snapshots = [job for job in snapshots if job.latest and job.latest.native_id]
    with context.database.read() as connection:
        their_specs = specs.of_latest_attempts(connection, snapshots)
    submitted = [
        (snapshot, spec, context.files(snapshot))
        for snapshot, spec in zip(snapshots, their_specs, strict=True)
        if spec and (spec.output or not snapshot.policy.adopted)
    ]
    batch = context.host_of(wanted[0].cluster).perform(
        files.exit_files for snapshot, spec, files in submitted if _needs_exits(snapshot, spec)
    )
    for snapshot, spec, files in submitted:
        try:
            yield snapshot, _outputs(by_id[snapshot.id], snapshot, spec, files, batch)
        except OSError as error:
            yield snapshot, error


def _or_kept_copies(files: AttemptFiles, found: Located) -> Located:
    """Return the copies that `kept_outputs` has made of an attempt's files, where it has any."""
    if not isinstance(found, Outputs):
        return found
    output, error = files.kept_outputs
    try:
        exists = files.host.perform([Stat(output), Stat(error)])
        return Outputs(
            output if exists[Stat(output)] else found.output,
            error if exists[Stat(error)] else found.error,
        )
    except OSError as problem:
        return problem


def _needs_exits(job: JobSnapshot, spec: Spec) -> bool:
    return _may_need_own_id(job, spec) or not job.attempt.runs


def _may_need_own_id(job: JobSnapshot, spec: Spec) -> bool:
    """Return whether this is a task with files of its own naming. Its exit file has its `%j`."""
    return job.array_index is not None and bool(spec.output or spec.error)


def _outputs(
    job: Job, snapshot: JobSnapshot, spec: Spec, files: AttemptFiles, batch: Outcomes
) -> Outputs | None:
    attempt = snapshot.attempt
    patterns = (spec.output or files.output, spec.error or spec.output or files.output)
    exits: Sequence[ExitFile] = ()
    try:
        exits = files.exits(batch) if _needs_exits(snapshot, spec) else ()
    except OSError:
        if _may_need_own_id(snapshot, spec):
            raise
    job = replace(job, name=spec.name) if job.name != spec.name else job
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


def of_hook(context: Context, job: JobSnapshot, hook: Hook) -> PurePath:
    """Return the path of a hook's log, which is on the tracker's own machine, where hooks run."""
    files = context.files(job)
    return replace(files, host=files.host.local).directory / f"{hook}.log"


def of_hooks(context: Context, wanted: Sequence[Job]) -> list[list[PurePath]]:
    """Return the log files of each job's prepare and cleanup commands."""
    with context.database.read() as connection:
        snapshots = jobs.get_many(connection, [job.id for job in wanted])
    logs = {job.id: [of_hook(context, job, hook) for hook in Hook] for job in snapshots}
    return [logs.get(job.id, []) for job in wanted]
