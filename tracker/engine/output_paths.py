"""Where a job's output is."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tracker.context import Context
from tracker.core.arrays import split_task
from tracker.core.job import Attempt
from tracker.core.public import Job
from tracker.core.records import ExitFile
from tracker.core.states import Hook, Reason
from tracker.engine import hooks
from tracker.jobfiles import output_patterns
from tracker.store import jobs


class Outputs(NamedTuple):
    output: Path
    error: Path | None
    """None if it goes with the output."""


def locate(context: Context, job: Job) -> Outputs | None:
    """For its latest attempt. None until it has begun: an earlier file may have the same name."""
    with context.database.read() as connection:
        tracked, spec = jobs.get(connection, job.id), jobs.get_specs(connection, [job.id])[job.id]
    if job.reason is Reason.PREPARE_FAILED:
        return Outputs(hooks.log_of(context, tracked, Hook.PREPARE), None)
    attempt, files = tracked.latest, context.files(tracked)
    if attempt is None or attempt.native_id is None or (tracked.policy.adopted and not spec.output):
        return None
    if not (exits := files.exits()) and not attempt.runs:
        return None
    expand = expander(job, attempt, exits)
    output = Path(expand(spec.output or files.output))
    error = Path(expand(spec.error)) if spec.error else output
    return Outputs(output, None if error == output else error)


def expander(job: Job, attempt: Attempt, exits: Sequence[ExitFile]) -> Callable[[str], str]:
    """Fills in sbatch's fields, such as `%j`, as they were for that attempt."""
    own_id, task = str(attempt.native_id), None
    array, index = split_task(own_id)
    if index is not None:
        own_id, task = next((file.own_id for file in exits if file.own_id), own_id), (array, index)
    elif job.array_index is not None:  # Its scheduler has no arrays.
        task = (str(job.array_id), job.array_index)
    return partial(
        output_patterns.expand,
        own_id=own_id,
        name=job.name,
        user=job.owner,
        hosts=attempt.hosts,
        task=task,
    )


def of_hooks(context: Context, job: Job) -> list[Path]:
    with context.database.read() as connection:
        tracked = jobs.get(connection, job.id)
    return [hooks.log_of(context, tracked, hook) for hook in Hook]
