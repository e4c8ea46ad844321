"""Converts between the rules' view of a job and its rows in the tables.

A poll can read and write a hundred thousand jobs. So these rows travel as tuples through Core
statements, which is 3 to 25 times quicker than loading them as models through a `Session`.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa
from sqlmodel import col

from tracker.core.job import Attempt, JobSnapshot, Wish
from tracker.core.policy import PLAIN, Policy
from tracker.core.records import UNKNOWN_ALLOCATION, Allocation
from tracker.lifecycle.events import HistoryEntry
from tracker.lifecycle.machine import JobUpdate
from tracker.store import bulk
from tracker.store.tables import (
    ATTEMPTS,
    HISTORY,
    JOBS,
    StoredAttempt,
    StoredJob,
)

_JOB = JobSnapshot._fields[: JobSnapshot._fields.index("policy")]
"""The fields of a snapshot that are stored unchanged, in columns of the same names."""
_WISH = ("wish", "wish_reason", "wish_actor", "wish_sent")
_NO_WISH = (None, None, None, False)
_ATTEMPT = (*Attempt._fields[:-1], *Allocation._fields)
"""The columns of an attempt. Its last field, the allocation, is spread over several."""
_CHANGING = [n for n in _JOB if n not in ("id", "version", "cluster", "array_id", "array_index")]
_changing = attrgetter(*_CHANGING)

WITH_LATEST_ATTEMPT = sa.outerjoin(
    StoredJob,
    StoredAttempt,
    (col(StoredAttempt.job_id) == StoredJob.id) & (col(StoredAttempt.number) == StoredJob.attempt),
)
SELECT = sa.select(
    *attrgetter(*_JOB, "policy", "targets", *_WISH)(StoredJob),
    *attrgetter(*_ATTEMPT)(StoredAttempt),
).select_from(WITH_LATEST_ATTEMPT)


def to_snapshot(row: Sequence[Any]) -> JobSnapshot:
    """Build a job from a row of `SELECT`, which does not have its spec."""
    values, attempt_start = tuple(row), -len(_ATTEMPT)
    policy, targets, *wish = values[len(_JOB) : attempt_start]
    return JobSnapshot._make(
        (
            *values[: len(_JOB)],
            Policy.from_json(policy) if policy else PLAIN,
            targets,
            Wish._make(wish) if wish[0] else None,
            _to_attempt(values[attempt_start:]) if values[attempt_start] else None,
            None,
        )
    )


def wish_columns(wish: Wish | None) -> dict[str, Any]:
    return dict(zip(_WISH, wish or _NO_WISH, strict=True))


def write(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    """Write the jobs, the attempts and the history of these updates."""
    _write_jobs(connection, updates)
    _write_attempts(connection, updates)
    history = [
        (update.job.id, _attempt_number(update.job), update.now, *entry)
        for update in updates
        for entry in update.history
    ]
    columns = ("job_id", "attempt", "recorded_at", *HistoryEntry._fields)
    bulk.insert(connection, HISTORY, columns, history)


def _to_attempt(values: tuple[Any, ...]) -> Attempt:
    start = -len(UNKNOWN_ALLOCATION)
    given = values[start:]
    allocation = UNKNOWN_ALLOCATION if given == UNKNOWN_ALLOCATION else Allocation._make(given)
    return Attempt._make((*values[:start], allocation))


def _attempt_row(attempt: Attempt) -> bulk.Row:
    return attempt[:-1] + attempt.allocation


def _attempt_number(job: JobSnapshot) -> int:
    return job.latest.number if job.latest else 0


def _write_jobs(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    def row(job: JobSnapshot, version: int) -> bulk.Row:
        return version, *_changing(job), *(job.wish or _NO_WISH), _attempt_number(job)

    edits = (
        bulk.Edit((u.job.id,), row(u.base, u.base.version), row(u.job, u.base.version + 1))
        for u in updates
    )
    bulk.amend(connection, JOBS, ("version", *_CHANGING, *_WISH, "attempt"), edits)


def _write_attempts(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    edits, opened = [], []
    for update in updates:
        job_id, old, new = update.job.id, update.base.latest, update.job.latest
        if new is None or new is old:
            continue
        if old and old.number == new.number:
            edits.append(bulk.Edit((job_id, new.number), _attempt_row(old), _attempt_row(new)))
        else:
            opened.append((job_id, *_attempt_row(new)))
    bulk.amend(connection, ATTEMPTS, _ATTEMPT, edits)
    bulk.insert(connection, ATTEMPTS, ("job_id", *_ATTEMPT), opened)
