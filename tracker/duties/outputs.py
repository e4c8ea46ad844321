"""Where a job's output is."""

from pathlib import Path
from typing import NamedTuple

from tracker.core.views import Job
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
        tracked, spec = jobs.get(connection, job.id), backlog.spec_of(connection, job.id)
    attempt = tracked.latest
    if attempt is None or attempt.native_id is None:
        return None
    if not attempt.runs and not context.files(tracked).exits():
        return None
    native_id = attempt.native_id

    def path(pattern: str) -> Path:
        return Path(
            patterns.expand(
                pattern, native_id=native_id, name=spec.name, user=job.owner, hosts=attempt.hosts
            )
        )

    output = path(spec.output) if spec.output else context.files(tracked).output
    error = path(spec.error) if spec.error else output
    return Outputs(output, None if error == output else error)
