"""This module says how new jobs would be submitted, and what the scheduler would make of that."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import PurePath

from tracker.core.arrays import MAX_JOBS, Array, of_task
from tracker.core.chunks import chunks
from tracker.core.spec import Spec
from tracker.engine import set_up, sweep_arrays
from tracker.engine.native_arrays import ArrayRules
from tracker.intake.create import Intake
from tracker.jobfiles.environments import Environment
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.sweep_array import SweepArray, Task
from tracker.jobfiles.wrapper import AttemptFiles
from tracker.schedulers.base import Submission
from tracker.schedulers.registry import Cluster
from tracker.store.new_jobs import NewJob
from tracker.store.prepared_jobs import PreparedJobs

_TOKEN = "TOKEN"
"""Only a real submission has a token, and only a stored job an id, for which 0 stands."""
_MAX_TESTS = 10


def lines(intake: Intake, jobs: PreparedJobs) -> Iterator[tuple[str, bool]]:
    """Yield a line for each job, and then one for each command that would submit some of them.

    Each comes with whether it is a command.
    """
    yield from ((line, False) for job in jobs for line in _describe(job))
    yield from ((f"$ {shlex.join(argv)}", True) for job in jobs for argv in commands(intake, job))


def commands(intake: Intake, job: NewJob) -> Iterator[Sequence[str]]:
    """Yield the scheduler's command for each submission of a job that the intake has prepared.

    Nothing is yielded for a scheduler that has no such command.
    """
    cluster = intake.cluster(job.cluster)
    return takewhile(bool, map(cluster.command_for, _submissions(intake, job)))


def doubt(intake: Intake, jobs: PreparedJobs) -> str | None:
    """Return the scheduler's words, if it doubts that it can run one of the first submissions.

    The jobs' files must have been stored.
    """
    tests = (
        intake.cluster(job.cluster).doubt_about(submission)
        for job in jobs
        for submission in _submissions(intake, job)
    )
    return next(filter(None, islice(tests, _MAX_TESTS)), None)


def _submissions(intake: Intake, job: NewJob) -> Iterator[Submission]:
    cluster, script = intake.cluster(job.cluster), intake.script_of(job.spec)
    if job.indices[0] is None:
        yield _alone(intake, cluster, job.spec, script, None)
        return
    rules = ArrayRules(cluster, job.spec, script)
    of_kind = _of_sweep if job.rows else _of_array
    yield from of_kind(intake, cluster, job, script, rules)


def _alone(
    intake: Intake, cluster: Cluster, spec: Spec, script: Script | None, index: int | None
) -> Submission:
    environment, workdir = _environment(intake, cluster, spec), PurePath(spec.workdir)
    files, array = _files(cluster, index, index), None if index is None else Array((index,))
    return set_up.describe(cluster, files, spec, script, environment, array, workdir)


def _largest(cluster: Cluster, job: NewJob, rules: ArrayRules) -> int:
    """Return the most tasks in one submission, where the tracker may have to keep their limit."""
    limit = job.array.limit if job.array else None
    at_once = limit if limit and not cluster.limits_array(job.spec) else MAX_JOBS
    return min(rules.size(job.spec), at_once)


def _of_array(
    intake: Intake, cluster: Cluster, job: NewJob, script: Script | None, rules: ArrayRules
) -> Iterator[Submission]:
    spec, whole = job.spec, job.array or Array(())
    environment, workdir = _environment(intake, cluster, spec), PurePath(spec.workdir)
    for indices in chunks(whole.indices, _largest(cluster, job, rules)):
        if numbers := tuple(rules.numbers(spec, indices) or ()):
            array = whole if numbers == whole.indices else Array(numbers, whole.limit)
            files, tasks = _files(cluster, indices[0], numbers[0]), dict.fromkeys(indices, 0)
            yield set_up.describe(cluster, files, spec, script, environment, array, workdir, tasks)
        else:
            yield from (_alone(intake, cluster, spec, script, index) for index in indices)


def _of_sweep(
    intake: Intake, cluster: Cluster, job: NewJob, script: Script | None, rules: ArrayRules
) -> Iterator[Submission]:
    rows, limit = enumerate(row.spec for row in job.rows), job.array.limit if job.array else None
    for indices in sweep_arrays.alike(rows, _largest(cluster, job, rules), MAX_JOBS):
        specs = {index: Spec.from_json(job.rows[index].spec) for index in indices}
        if not (numbers := rules.numbers(specs[indices[0]], indices)):
            yield from (_alone(intake, cluster, it, script, index) for index, it in specs.items())
            continue
        tasks = [
            Task(index, native, spec, _environment(intake, cluster, spec))
            for (index, spec), native in zip(specs.items(), numbers, strict=True)
        ]
        files = _files(cluster, indices[0], numbers[0])
        sweep, array = SweepArray(files, tasks, cluster.variables), Array(tuple(numbers), limit)
        workdir, ids = PurePath(job.spec.workdir), dict.fromkeys(indices, 0)
        yield set_up.describe(
            cluster, files, sweep.spec, script, sweep.environment, array, workdir, ids
        )


def _environment(intake: Intake, cluster: Cluster, spec: Spec) -> Environment:
    return set_up.environment_for(cluster, spec, intake.environments[spec.environment])


def _files(cluster: Cluster, index: int | None, native_index: int | None) -> AttemptFiles:
    array_id = None if index is None else 0
    return AttemptFiles(cluster.host, 0, of_task(_TOKEN, native_index), array_id, index)


def _describe(job: NewJob) -> Iterator[str]:
    """Yield each job's name and command, with its resources, files and checks in a comment."""
    for position, index in enumerate(job.indices):
        row = job.rows[position] if job.rows else None
        spec = Spec.from_json(row.spec) if row else job.spec
        facts = {
            **(row.parameters if row else {}),
            **{f"--{name}": str(value) for name, value in _options_of(spec) if value},
        }
        words = [f"{name}={shlex.quote(value)}" for name, value in facts.items()]
        words += (f"--require-line={shlex.quote(regex)}" for regex in spec.require_line)
        words += (f"--require-file={shlex.quote(glob)}" for glob in spec.require_file)
        words += (f"--upload={shlex.quote(path)}" for path in spec.upload)
        words += (f"--download={shlex.quote(glob)}" for glob in spec.download)
        comment = " ".join((*words, *spec.scheduler_options))
        name = spec.name if index is None else f"{spec.name}[{index}]"
        yield f"{name}: {shlex.join(spec.command_as_typed)}{comment and f'  # {comment}'}"


def _options_of(spec: Spec) -> Iterator[tuple[str, object]]:
    for name in ("partition", "account", "nodes", "ntasks", "cpus", "gpus", "output", "error"):
        yield name, getattr(spec, name)
    yield "memory", spec.memory_mb and f"{spec.memory_mb}M"
    yield "time", spec.time_seconds and f"{spec.time_seconds}s"
