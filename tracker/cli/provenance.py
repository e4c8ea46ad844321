"""This module prints what `show` says about a job's provenance, and the script that it ran."""

import sys
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rich.text import Text

from tracker.cli import output
from tracker.cli.session import escape_controls
from tracker.context import Context
from tracker.core.errors import InputError, TrackerError
from tracker.core.provenance import Provenance
from tracker.core.public import Job
from tracker.core.states import State
from tracker.jobfiles import scripts
from tracker.store import jobs, provenance, specs
from tracker.system.files import describe, encode_text

_MAX_SHOWN = 5


class OfAttempt(NamedTuple):
    attempt: int
    record: Provenance | None


def of_attempts(context: Context, job: Job) -> list[OfAttempt]:
    """Return the provenance of each attempt, and of the next one if the job waits for that."""
    with context.database.read() as connection:
        is_next_due = (
            job.state is State.PENDING and not jobs.get(connection, job.id).has_open_attempt
        )
        numbers = range(1, max(job.attempt + is_next_due, 1) + 1)
        ids = [specs.of_attempt(connection, job.id, number).provenance_id for number in numbers]
        records = {id_: provenance.get(connection, id_) for id_ in set(ids)}
    return [OfAttempt(number, records[id_]) for number, id_ in zip(numbers, ids, strict=True)]


def as_json(attempts: Sequence[OfAttempt]) -> list[dict[str, Any]]:
    """Return the attempts with the columns of the `provenance` view."""
    names = [name for name in Provenance._fields if name != "id"]
    return [
        {"attempt": number} | {name: getattr(record, name, None) for name in names}
        for number, record in attempts
    ]


def print_provenance(job: Job, attempts: Sequence[OfAttempt]) -> None:
    """Print a block for each stretch of attempts that one command asked for."""
    stretches = [list(its) for _, its in groupby(attempts, key=lambda attempt: attempt.record)]
    for stretch in stretches[-_MAX_SHOWN:]:
        (first, record), last = stretch[0], stretch[-1].attempt
        numbers = str(first) if first == last else f"{first}-{last}"
        facts = {"Attempt": numbers if stretches[1:] else None, **_facts(job, record)}
        print()
        rows = ((Text(name, "dim"), value) for name, value in facts.items() if value)
        output.print_table(("fact", "value"), rows, flexible=("value",), header=False)


def print_script(context: Context, job: Job, attempt: int | None) -> None:
    """Print the script of an attempt, or else of the latest. A pipe gets it byte for byte."""
    last = of_attempts(context, job)[-1].attempt
    if attempt and attempt > last:
        raise InputError(f"job {job.id} has no attempt {attempt}; its last is {last}")
    with context.database.read() as connection:
        spec = specs.of_attempt(connection, job.id, attempt or last).spec
        is_adopted = jobs.get(connection, job.id).policy.adopted
    if spec.script is None:
        why = "was adopted" if is_adopted else "runs a program"
        raise TrackerError(f"job {job.id} {why}, so the tracker has no script of it")
    try:
        text = scripts.read_copy(context.host_of(job.cluster).local, spec.script).text
    except OSError as error:
        raise TrackerError(f"cannot read the stored script: {describe(error)}") from None
    if sys.stdout.isatty():
        text = "\t".join(map(escape_controls, text.split("\t")))
    sys.stdout.buffer.write(encode_text(text))


def _facts(job: Job, record: Provenance | None) -> dict[str, str | None]:
    if record is None:
        return {"Provenance": "not recorded: an earlier release stored the job, or it was adopted"}
    state = "with uncommitted changes" if record.git_dirty else "clean"
    commit = f"{record.git_commit} ({state})" if record.git_commit else None
    return {
        "Submitted": record.command_line
        or ("from Python" if job.source == "submit" else f"by the source {job.source}"),
        "On host": record.host,
        "Script": record.script,
        "SHA-256": record.script_sha256,
        "Git commit": commit or (record.git_error and f"not known: {record.git_error}"),
    }
