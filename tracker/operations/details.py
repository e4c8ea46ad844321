"""This module gathers all that is known about one job, for its owner."""

from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.advice import Advice
from tracker.core.errors import InputError, TrackerError
from tracker.core.provenance import Provenance
from tracker.core.public import AttemptRow, EffectRow, Job, Transition
from tracker.core.serialization import as_row
from tracker.core.spec import Spec
from tracker.core.states import State
from tracker.core.usage import RunUsage
from tracker.engine import collect_usage
from tracker.hosts.base import HostDownError
from tracker.jobfiles import scripts
from tracker.logs import kept_outputs, output_paths
from tracker.status import explain, provenance, usage
from tracker.status.provenance import OfAttempt
from tracker.store import jobs, queries, specs
from tracker.system.files import describe

_USAGE_PATIENCE = timedelta(seconds=5)


@dataclass(frozen=True, slots=True, kw_only=True)
class Details:
    job: Job
    spec: Spec
    why: list[str]
    """These sentences explain the job's state."""
    files: output_paths.Outputs | None
    kept_ends: output_paths.Outputs | None
    """These copies are on the tracker's machine, for a job that ran on another."""
    history: list[Transition]
    attempts: list[AttemptRow]
    effects: list[EffectRow]
    origins: list[OfAttempt]
    usage: list[RunUsage]
    advice: list[Advice]

    def as_document(self) -> dict[str, Any]:
        """Return the job's fields, and a list for each of the views that has rows about it."""
        columns = [name for name in Provenance._fields if name != "id"]
        return as_row(self.job) | {
            "why": " ".join(self.why),
            "directory": self.spec.workdir and str(self.spec.directory_of(self.job.array_index)),
            "output": self.files and str(self.files.output),
            "history": list(map(as_row, self.history)),
            "attempts": list(map(as_row, self.attempts)),
            "effects": list(map(as_row, self.effects)),
            "usage": list(map(as_row, self.usage)),
            "advice": list(map(asdict, self.advice)),
            "provenance": [
                {"attempt": number} | {name: getattr(record, name, None) for name in columns}
                for number, record in self.origins
            ],
        }


def of_job(context: Context, job: Job) -> Details:
    why, files, origins = explain.why(context, job.id), None, provenance.of_attempts(context, job)
    try:
        # It is not worth a login to learn of a start before the next poll does.
        if job.started_at or job.state.ended or not context.host_of(job.cluster).is_remote:
            files = output_paths.locate(context, job)
    except OSError as error:
        why.append(f"Its output cannot be found just now: {describe(error)}.")
    except HostDownError as error:
        why.append(f"Its output cannot be found just now: {error}.")
    kept_ends = kept_outputs.find_ends(context, job.id, None)
    collect_usage.catch_up(context, [job.id], _USAGE_PATIENCE)
    runs = usage.runs(context, [job.id])
    advice = usage.advice(context, [job.id], runs[-1].attempt) if runs else []
    with context.database.read() as connection:
        return Details(
            job=job,
            spec=_spec_to_show(context, connection, job),
            why=why,
            files=files,
            kept_ends=kept_ends,
            history=queries.history(connection, job.id),
            attempts=queries.attempts(connection, job.id),
            effects=queries.effects(connection, job.id),
            origins=origins,
            usage=runs,
            advice=advice,
        )


def script_of(context: Context, job: Job, attempt: int | None) -> str:
    """Return the script of an attempt, or else of the latest."""
    last = provenance.of_attempts(context, job)[-1].attempt
    if attempt and attempt > last:
        raise InputError(f"job {job.id} has no attempt {attempt}; its last is {last}")
    with context.database.read() as connection:
        spec = specs.of_attempt(connection, job.id, attempt or last).spec
        is_adopted = jobs.get(connection, job.id).policy.adopted
    if spec.script is None:
        why = "was adopted" if is_adopted else "runs a program"
        raise TrackerError(f"job {job.id} {why}, so the tracker has no script of it")
    try:
        return scripts.read_copy(context.host_of(job.cluster).local, spec.script).text
    except OSError as error:
        raise TrackerError(f"cannot read the stored script: {describe(error)}") from None


def _spec_to_show(context: Context, connection: sa.Connection, job: Job) -> Spec:
    """Return the job's spec, or the form in which its source has had it submitted."""
    is_amended = job.source in context.sources and job.state is not State.PENDING
    return specs.of_attempt(connection, job.id, job.attempt + (not is_amended)).spec
