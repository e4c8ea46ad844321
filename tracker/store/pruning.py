"""Deletes the rows of old jobs that nothing needs any more."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.spec import Spec
from tracker.core.states import EffectStatus, State
from tracker.store import jobs, notifications, terms, totals
from tracker.store.database import lock_inserts
from tracker.store.tables import (
    StoredAttempt,
    StoredDependency,
    StoredEarlierSpec,
    StoredEffect,
    StoredJob,
)


class Pruned(NamedTuple):
    """What is needed to find the files of a job whose rows have been deleted."""

    id: int
    array_id: int | None
    cluster: str
    specs: Sequence[Spec]
    """The job's last spec, and those that it had before."""
    native_ids: Sequence[str]
    ended_at: datetime


def candidates(connection: sa.Connection, before: datetime, now: datetime) -> list[int]:
    """Return the ids of the jobs that ended before a time, and can be deleted.

    An array is deleted whole or not at all, so that its key cannot submit a part of it again.
    """
    array_id, can_go = col(StoredJob.array_id), _can_be_deleted(before, now)
    kept_arrays = select(array_id).where(array_id.is_not(None), ~can_go).correlate(None)
    query = select(StoredJob.id).where(can_go, array_id.is_(None) | array_id.not_in(kept_arrays))
    return list(connection.scalars(query.order_by(col(StoredJob.id))))


def clusters_of(connection: sa.Connection, ids: Sequence[int]) -> dict[int, str]:
    query = select(StoredJob.id, StoredJob.cluster)
    rows = (connection.execute(query.where(col(StoredJob.id).in_(some))) for some in chunks(ids))
    return {job_id: cluster for some in rows for job_id, cluster in some}


def delete(
    connection: sa.Connection, ids: Sequence[int], before: datetime, now: datetime
) -> list[Pruned]:
    """Delete those of these jobs that still can be, with their history, attempts and effects."""
    lock_inserts(connection)  # No new job can come to depend on them meanwhile.
    jobs.lock(connection, ids)
    query = sa.select(
        col(StoredJob.id),
        col(StoredJob.array_id),
        col(StoredJob.cluster),
        col(StoredJob.spec),
        col(StoredJob.ended_at),
    )
    query = query.where(col(StoredJob.id).in_(ids), _can_be_deleted(before, now))
    rows = connection.execute(query).all()
    native_ids: dict[int, list[str]] = {row.id: [] for row in rows}
    attempts = select(StoredAttempt.job_id, StoredAttempt.native_id)
    attempts = attempts.where(col(StoredAttempt.job_id).in_(native_ids))
    for job_id, native_id in connection.execute(attempts):
        if native_id is not None:
            native_ids[job_id].append(native_id)
    specs = {row.id: [Spec.from_json(row.spec)] for row in rows}
    earlier = select(StoredEarlierSpec.job_id, StoredEarlierSpec.spec)
    for job_id, spec in connection.execute(earlier.where(col(StoredEarlierSpec.job_id).in_(specs))):
        specs[job_id].append(Spec.from_json(spec))
    totals.remove(connection, list(native_ids))
    terms.remove(connection, list(native_ids))
    connection.execute(sa.delete(StoredJob).where(col(StoredJob.id).in_(native_ids)))
    return [
        Pruned(id_, array_id, cluster, specs[id_], native_ids[id_], ended_at or now)
        for id_, array_id, cluster, _, ended_at in rows
    ]


def remaining(connection: sa.Connection) -> Iterator[tuple[int | None, Spec]]:
    """Yield the array id and the spec of every job that is left, and then the earlier specs."""
    for array_id, spec in connection.execute(select(StoredJob.array_id, StoredJob.spec).distinct()):
        yield array_id, Spec.from_json(spec)
    for spec in connection.scalars(select(StoredEarlierSpec.spec).distinct()):
        yield None, Spec.from_json(spec)


def _can_be_deleted(before: datetime, now: datetime) -> sa.ColumnElement[bool]:
    dependent = aliased(StoredJob, name="other")
    # A replay can run a dependent job that has failed. With its dependency deleted, that job would
    # find nothing to wait for.
    may_still_run = col(dependent.ended_at).is_(None) | (
        (col(dependent.ended_at) >= before) & (col(dependent.state) != State.FINISHED)
    )
    waiting_effect = sa.select(1).where(
        col(StoredEffect.job_id) == StoredJob.id, col(StoredEffect.status) == EffectStatus.WAITING
    )
    watched_attempt = sa.select(1).where(
        col(StoredAttempt.job_id) == StoredJob.id, col(StoredAttempt.watch_until) > now
    )
    dependent_job = (
        sa.select(1)
        .join_from(StoredDependency, dependent, col(dependent.id) == StoredDependency.job_id)
        .where(col(StoredDependency.on_job_id) == StoredJob.id, may_still_run)
    )
    return sa.and_(
        col(StoredJob.ended_at).is_not(None),
        col(StoredJob.ended_at) < before,
        col(StoredJob.stage).is_(None),
        ~notifications.awaits_a_digest(),
        *(~need.exists() for need in (waiting_effect, watched_attempt, dependent_job)),
    )
