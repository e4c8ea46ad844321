"""How a job lies in the tables. Its rows travel as tuples, since ORM objects are far slower."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from tracker.core.job import Attempt, JobSnapshot, Wish
from tracker.core.policy import PLAIN, Policy
from tracker.lifecycle.events import HistoryEntry
from tracker.lifecycle.machine import JobUpdate
from tracker.store import bulk
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS

_JOB = JobSnapshot._fields[: JobSnapshot._fields.index("policy")]
"""The fields that are columns just as they are."""
_WISH = ("wish", "wish_reason", "wish_actor", "wish_sent")
_NO_WISH = (None, None, None, False)
_CHANGING = [n for n in _JOB if n not in ("id", "version", "cluster", "array_id", "array_index")]
_changing = attrgetter(*_CHANGING)

WITH_LATEST_ATTEMPT = JOBS.outerjoin(
    ATTEMPTS, (ATTEMPTS.c.job_id == JOBS.c.id) & (ATTEMPTS.c.number == JOBS.c.attempt)
)
SELECT = sa.select(
    *(JOBS.c[name] for name in (*_JOB, "policy", "targets", *_WISH)),
    *(ATTEMPTS.c[name] for name in Attempt._fields),
).select_from(WITH_LATEST_ATTEMPT)


def to_snapshot(row: Sequence[Any]) -> JobSnapshot:
    """From a row of `SELECT`."""
    values, ours = tuple(row), len(row) - len(Attempt._fields)
    policy, targets, *wish = values[len(_JOB) : ours]
    return JobSnapshot._make(
        (
            *values[: len(_JOB)],
            Policy.from_json(policy) if policy else PLAIN,
            targets,
            Wish._make(wish) if wish[0] else None,
            Attempt._make(values[ours:]) if values[ours] else None,
        )
    )


def wish_columns(wish: Wish | None) -> dict[str, Any]:
    return dict(zip(_WISH, wish or _NO_WISH, strict=True))


def write(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    _write_jobs(connection, updates)
    _write_attempts(connection, updates)
    history = [(s.job.id, _number(s.job), s.now, *change) for s in updates for change in s.history]
    bulk.insert(
        connection, HISTORY, ("job_id", "attempt", "recorded_at", *HistoryEntry._fields), history
    )


def _number(job: JobSnapshot) -> int:
    return job.latest.number if job.latest else 0


def _write_jobs(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    def row(job: JobSnapshot, version: int) -> bulk.Row:
        return version, *_changing(job), *(job.wish or _NO_WISH), _number(job)

    edits = (
        bulk.Edit((s.job.id,), row(s.base, s.base.version), row(s.job, s.base.version + 1))
        for s in updates
    )
    bulk.amend(connection, JOBS, ("version", *_CHANGING, *_WISH, "attempt"), edits)


def _write_attempts(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    edits, opened = [], []
    for update in updates:
        old, new = update.base.latest, update.job.latest
        if old and new and old.number == new.number:
            edits.append(bulk.Edit((update.job.id, new.number), old, new))
        elif new:
            opened.append((update.job.id, *new))
    bulk.amend(connection, ATTEMPTS, Attempt._fields, edits)
    bulk.insert(connection, ATTEMPTS, ("job_id", *Attempt._fields), opened)
