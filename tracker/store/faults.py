"""Stores why a worker had to skip a job, so that this shows as stuck and not only in the log."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.states import Step
from tracker.store.database import upsert
from tracker.store.leases import Lease
from tracker.store.tables import StoredFault, StoredJob

Errors = Mapping[int, tuple[Step, str]]
"""The step that has failed and its error, by the job's id."""

_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=2), timedelta(minutes=1)
_IS_CURRENT = sa.and_(
    col(StoredFault.since) >= StoredJob.changed_at,
    col(StoredJob.ended_at).is_(None) | col(StoredJob.stage).is_not(None),
)
"""A fault no longer counts once its job has made a transition."""


class Fault(NamedTuple):
    """What has kept a job from one step, at every try since some time."""

    job_id: int
    cluster: str
    step: Step
    since: datetime
    error: str


def current(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Fault]:
    """Return the faults that still hold their jobs up, in order of id."""
    query = sa.select(
        col(StoredFault.job_id),
        col(StoredJob.cluster),
        col(StoredFault.step),
        col(StoredFault.since),
        col(StoredFault.error),
    )
    # With a join alone, SQLite might start from the jobs, of which there are far more.
    has_a_fault = col(StoredJob.id).in_(select(StoredFault.job_id).correlate(None))
    query = query.join(StoredJob).where(has_a_fault, _IS_CURRENT, *conditions)
    return sorted(Fault(*row) for row in connection.execute(query))


def of_job(connection: sa.Connection, job_id: int) -> Fault | None:
    return next(iter(current(connection, col(StoredFault.job_id) == job_id)), None)


def record(
    lease: Lease, now: datetime, tried: Collection[int], errors: Errors
) -> dict[int, datetime]:
    """Store these errors, and clear the faults of the other jobs that were tried.

    Return when to try each job that has an error again. That pause grows with the age of the fault.
    Nothing is written unless something has changed.
    """
    if not (tried or errors):
        return {}
    with lease.database.read() as connection:
        stored = connection.scalars(select(StoredFault.job_id)).all()
        known = {fault.job_id: fault for fault in current(connection)} if errors else {}
    since = {job_id: known[job_id].since if job_id in known else now for job_id in errors}
    cleared = [job_id for job_id in stored if job_id in tried and job_id not in errors]
    changed = [
        {"job_id": job_id, "step": step, "since": since[job_id], "error": error}
        for job_id, (step, error) in errors.items()
        if job_id not in known or (known[job_id].step, known[job_id].error) != (step, error)
    ]
    if cleared or changed:
        with lease.write() as connection:
            _write(connection, cleared, changed)
    return {
        job_id: now + min(max(now - began, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        for job_id, began in since.items()
    }


def _write(connection: sa.Connection, cleared: list[int], changed: list[dict[str, object]]) -> None:
    for ids in chunks(cleared):
        connection.execute(sa.delete(StoredFault).where(col(StoredFault.job_id).in_(ids)))
    if changed:
        insert = upsert(connection, StoredFault)
        latest = {name: insert.excluded[name] for name in ("step", "since", "error")}
        statement = insert.on_conflict_do_update(index_elements=["job_id"], set_=latest)
        connection.execute(statement, changed)
