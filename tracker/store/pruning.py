"""Deletes old jobs that nothing needs any more."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.spec import Spec
from tracker.core.states import EffectStatus, State
from tracker.store import jobs
from tracker.store.database import lock_inserts
from tracker.store.tables import ATTEMPTS, DEPENDENCIES, JOBS, OUTBOX


class Pruned(NamedTuple):
    id: int
    array_id: int | None
    cluster: str
    spec: Spec
    native_ids: Sequence[str]


def candidates(connection: sa.Connection, before: datetime, now: datetime) -> list[int]:
    """An array goes whole or not at all, so that its key cannot submit part of it again."""
    kept_arrays = sa.select(JOBS.c.array_id).where(
        JOBS.c.array_id.is_not(None), ~_can_go(before, now)
    )
    whole = JOBS.c.array_id.is_(None) | JOBS.c.array_id.not_in(kept_arrays.correlate(None))
    query = sa.select(JOBS.c.id).where(_can_go(before, now), whole).order_by(JOBS.c.id)
    return list(connection.scalars(query))


def delete(
    connection: sa.Connection, ids: Sequence[int], before: datetime, now: datetime
) -> list[Pruned]:
    """Those that can still go, with their history, attempts and effects."""
    lock_inserts(connection)  # No new job can come to depend on them meanwhile.
    jobs.lock(connection, ids)
    query = sa.select(JOBS.c.id, JOBS.c.array_id, JOBS.c.cluster, JOBS.c.spec)
    rows = connection.execute(query.where(JOBS.c.id.in_(ids), _can_go(before, now))).all()
    native_ids: dict[int, list[str]] = {row.id: [] for row in rows}
    attempts = sa.select(ATTEMPTS.c.job_id, ATTEMPTS.c.native_id).where(
        ATTEMPTS.c.job_id.in_(native_ids), ATTEMPTS.c.native_id.is_not(None)
    )
    for job_id, native_id in connection.execute(attempts):
        native_ids[job_id].append(native_id)
    connection.execute(JOBS.delete().where(JOBS.c.id.in_(native_ids)))
    return [
        Pruned(r.id, r.array_id, r.cluster, Spec.from_json(r.spec), native_ids[r.id]) for r in rows
    ]


def remaining(connection: sa.Connection) -> Iterator[tuple[int | None, Spec]]:
    """The array and the spec of each job, without repeats."""
    for array_id, spec in connection.execute(sa.select(JOBS.c.array_id, JOBS.c.spec).distinct()):
        yield array_id, Spec.from_json(spec)


def _can_go(before: datetime, now: datetime) -> sa.ColumnElement[bool]:
    other = JOBS.alias("other")
    # By a replay, if it has ended. It would then find nothing to wait for, and run.
    may_still_run = other.c.ended_at.is_(None) | (
        (other.c.ended_at >= before) & (other.c.state != State.FINISHED)
    )
    ties = (
        sa.select(1).where(OUTBOX.c.job_id == JOBS.c.id, OUTBOX.c.status == EffectStatus.WAITING),
        sa.select(1).where(ATTEMPTS.c.job_id == JOBS.c.id, ATTEMPTS.c.watch_until > now),
        sa.select(1)
        .select_from(DEPENDENCIES.join(other, other.c.id == DEPENDENCIES.c.job_id))
        .where(DEPENDENCIES.c.on_job_id == JOBS.c.id, may_still_run),
    )
    return sa.and_(
        JOBS.c.ended_at.is_not(None),
        JOBS.c.ended_at < before,
        JOBS.c.stage.is_(None),
        *(~tie.exists() for tie in ties),
    )
