"""This module says where each of a job's attempts came from, for `show` and for the job's page."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from tracker.context import Context
from tracker.core.provenance import Provenance
from tracker.core.public import Job
from tracker.core.states import State
from tracker.store import jobs, provenance, specs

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


def facts(job: Job, attempts: Sequence[OfAttempt]) -> Iterator[dict[str, str]]:
    """Yield the facts about each of the last stretches of attempts that one command asked for."""
    stretches = [list(its) for _, its in groupby(attempts, key=lambda attempt: attempt.record)]
    for stretch in stretches[-_MAX_SHOWN:]:
        (first, record), last = stretch[0], stretch[-1].attempt
        numbers = str(first) if first == last else f"{first}-{last}"
        found = {"Attempt": numbers if stretches[1:] else None, **_facts_of(job, record)}
        yield {name: value for name, value in found.items() if value}


def _facts_of(job: Job, record: Provenance | None) -> dict[str, str | None]:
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
