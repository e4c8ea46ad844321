"""Where a job's output is."""

from pathlib import Path
from typing import NamedTuple

from tracker.core.arrays import split_task
from tracker.core.states import Hook, Reason
from tracker.core.views import Job
from tracker.duties import hooks
from tracker.duties.context import Context
from tracker.schedulers import patterns
from tracker.store import backlog, jobs


class Outputs(NamedTuple):
    output: Path
    error: Path | None
    """None if it goes with the output."""


def locate(context: Context, job: Job) -> Outputs | None:
    """For its latest attempt. None until it has begun: an earlier file may have the same name."""
    with context.database.read() as connection:
        tracked, spec = jobs.get(connection, job.id), backlog.specs(connection, [job.id])[job.id]
    if job.reason is Reason.PREPARE_FAILED:
        return Outputs(hooks.log_of(context, tracked, Hook.PREPARE), None)
    attempt, files = tracked.latest, context.files(tracked)
    if attempt is None or attempt.native_id is None or (tracked.policy.adopted and not spec.output):
        return None
    native_id, exits = attempt.native_id, files.exits()
    if not attempt.runs and not exits:
        return None
    array, index = split_task(native_id)
    own_id, task = native_id, None
    if index is not None:
        own_id, task = next((file.own_id for file in exits if file.own_id), own_id), (array, index)
    elif job.array_index is not None:  # Its scheduler has no arrays.
        task = (str(job.array_id), job.array_index)

    def path(pattern: str) -> Path:
        return Path(
            patterns.expand(
                pattern,
                own_id=own_id,
                name=spec.name,
                user=job.owner,
                hosts=attempt.hosts,
                task=task,
            )
        )

    output = path(spec.output or files.output)
    error = path(spec.error) if spec.error else output
    return Outputs(output, None if error == output else error)


def of_hooks(context: Context, job: Job) -> list[Path]:
    with context.database.read() as connection:
        tracked = jobs.get(connection, job.id)
    return [hooks.log_of(context, tracked, hook) for hook in Hook]
