"""Converts between the rules' view of a job and its rows in the tables.

A poll can read and write a hundred thousand jobs. So these rows travel as tuples through Core
statements, which is 3 to 25 times quicker than loading them as models through a `Session`.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from tracker.core.job import Attempt, JobSnapshot, Wish
from tracker.core.policy import PLAIN, Policy
from tracker.core.records import UNKNOWN_ALLOCATION, Allocation
from tracker.lifecycle.events import HistoryEntry
from tracker.lifecycle.machine import JobUpdate
from tracker.store import bulk
from tracker.store.live import WITH_LATEST_ATTEMPT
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

SELECT = sa.select(
    *attrgetter(*_JOB, "policy", "targets", *_WISH)(StoredJob),
    *attrgetter(*_ATTEMPT)(StoredAttempt),
).select_from(WITH_LATEST_ATTEMPT)


def read(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], **parameters: object
) -> list[JobSnapshot]:
    """Return the jobs of a query that has the columns of `SELECT`. They lack their specs."""
    columns, attempt_start = bulk.select_columns(connection, query, parameters), -len(_ATTEMPT)
    policies, targets, *wishes = columns[len(_JOB) : attempt_start]
    fields = (
        *columns[: len(_JOB)],
        [Policy.from_json(policy) if policy else PLAIN for policy in policies],
        targets,
        [Wish._make(wish) if wish[0] else None for wish in zip(*wishes, strict=True)],
        _to_attempts(columns[attempt_start:]),
        [None] * len(targets),
    )
    return list(map(JobSnapshot._make, zip(*fields, strict=True)))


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


def _to_attempts(columns: Sequence[bulk.Row]) -> list[Attempt | None]:
    start = -len(UNKNOWN_ALLOCATION)
    allocations = [
        UNKNOWN_ALLOCATION if given == UNKNOWN_ALLOCATION else Allocation._make(given)
        for given in zip(*columns[start:], strict=True)
    ]
    rows = zip(*columns[:start], allocations, strict=True)
    return [Attempt._make(row) if row[0] else None for row in rows]


def _attempt_row(attempt: Attempt) -> bulk.Row:
    return attempt[:-1] + attempt.allocation


def _attempt_number(job: JobSnapshot) -> int:
    return job.latest.number if job.latest else 0


def _write_jobs(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    def edit(update: JobUpdate) -> bulk.Edit:
        old, new, version = update.base, update.job, update.base.version + 1
        digest = update.record_digest and update.record_digest + version
        return bulk.Edit((new.id,), (0, 0, *_job_row(old)), (version, digest, *_job_row(new)))

    columns = ("version", "record_digest", *_CHANGING, *_WISH, "attempt")
    bulk.amend(connection, JOBS, columns, map(edit, updates))


def _job_row(job: JobSnapshot) -> bulk.Row:
    return *_changing(job), *(job.wish or _NO_WISH), _attempt_number(job)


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
