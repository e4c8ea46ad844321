"""Reads jobs for the rules, and writes the steps that they take.

A step is written whole, with its history and effects, and only if its job has not been written
since it was read.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot, Verdict
from tracker.core.spec import Spec
from tracker.core.states import Stage, State
from tracker.lifecycle.events import HistoryEntry
from tracker.lifecycle.machine import JobUpdate
from tracker.store import components, job_rows, outbox
from tracker.store.database import Database, is_sqlite
from tracker.store.job_rows import WITH_LATEST_ATTEMPT
from tracker.store.leases import ADMISSION, VERIFICATION, Lease
from tracker.store.tables import ATTEMPTS, JOBS
from tracker.system import log

_SEVERAL = job_rows.SELECT.where(JOBS.c.id.in_(sa.bindparam("ids"))).order_by(JOBS.c.id)


def live_on(cluster: str) -> sa.ColumnElement[bool]:
    return (JOBS.c.cluster == cluster) & JOBS.c.ended_at.is_(None)


class PollTarget(NamedTuple):
    """As much of a job as a poll must know before it asks."""

    id: int
    version: int
    realm: str
    uid: str | None

    @classmethod
    def of(cls, job: JobSnapshot) -> "PollTarget":
        return cls(job.id, job.version, job.attempt.realm, job.attempt.uid)


def polled_on(cluster: str) -> sa.ColumnElement[bool]:
    """The live jobs that the cluster has, or may have, and that no source reports on."""
    may_have = (JOBS.c.state != State.PENDING) | ATTEMPTS.c.in_flight
    return live_on(cluster) & may_have & ~JOBS.c.followed & ATTEMPTS.c.verdict.is_(None)


def with_scheduler(connection: sa.Connection, cluster: str) -> list[PollTarget]:
    """In order of id."""
    query = sa.select(JOBS.c.id, JOBS.c.version, ATTEMPTS.c.realm, ATTEMPTS.c.uid)
    query = query.select_from(WITH_LATEST_ATTEMPT).where(polled_on(cluster))
    return sorted(map(PollTarget._make, connection.execute(query).all()))


def verdicts(connection: sa.Connection) -> dict[int, Verdict]:
    """Of the jobs that wait for a second opinion."""
    query = sa.select(ATTEMPTS.c.job_id, ATTEMPTS.c.verdict).where(ATTEMPTS.c.verdict.is_not(None))
    return dict(connection.execute(query).all())


def get(connection: sa.Connection, job_id: int) -> JobSnapshot:
    return job_rows.to_snapshot(
        connection.execute(job_rows.SELECT.where(JOBS.c.id == job_id)).one()
    )


def get_many(connection: sa.Connection, ids: Sequence[int]) -> list[JobSnapshot]:
    """In order of id."""
    rows = (connection.execute(_SEVERAL, {"ids": chunk}).all() for chunk in chunks(sorted(ids)))
    return list(map(job_rows.to_snapshot, chain.from_iterable(rows)))


def get_specs(connection: sa.Connection, ids: Sequence[int]) -> dict[int, Spec]:
    queries = (sa.select(JOBS.c.id, JOBS.c.spec).where(JOBS.c.id.in_(c)) for c in chunks(ids))
    return {
        id_: Spec.from_json(text) for query in queries for id_, text in connection.execute(query)
    }


def set_spec(connection: sa.Connection, job_id: int, spec: Spec) -> None:
    connection.execute(JOBS.update().filter_by(id=job_id).values(spec=spec.to_json()))


def begin_updates(connection: sa.Connection, ids: Sequence[int], now: datetime) -> list[JobUpdate]:
    """Locks the jobs until the write transaction ends, so that these steps cannot go stale."""
    if not is_sqlite(connection):  # There, a write transaction has locked them all.
        lock(connection, ids)
    return [JobUpdate(job, now) for job in get_many(connection, ids)]


def update_locked(
    lease: Lease, ids: Sequence[int], now: datetime, decide: Callable[[JobUpdate], None]
) -> list[JobUpdate]:
    """For news that cannot go stale, such as a scheduler's answer to a submission."""
    updates = []
    for batch in lease.batches(ids):
        with lease.write() as connection:
            begun = begin_updates(connection, batch, now)
            for update in begun:
                decide(update)
            write(connection, begun)
        log_transitions(begun)
        updates += begun
    return updates


def commit_if_unchanged(
    writer: Lease | Database,
    updates: Sequence[JobUpdate],
    also: Callable[[sa.Connection, Sequence[JobUpdate]], None] = lambda connection, updates: None,
) -> list[JobUpdate]:
    """Writes those steps whose jobs are still as they were read, and returns them.

    `also` is called in each transaction, with the steps that it writes.
    """
    written: list[JobUpdate] = []
    for batch in writer.batches([update for update in updates if update.changed]):
        with writer.write() as connection:
            versions = lock(connection, [update.job.id for update in batch])
            fresh = [
                update for update in batch if versions.get(update.job.id) == update.base.version
            ]
            write(connection, fresh)
            also(connection, fresh)
        log_transitions(fresh)
        written += fresh
    return written


def write(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    """The caller has locked the jobs, and knows that the steps start from their present state."""
    updates = [update for update in updates if update.changed]
    job_rows.write(connection, updates)
    outbox.record(connection, updates)
    gates = [ADMISSION] if any(map(_concerns_the_gates, updates)) else []
    reviews = [VERIFICATION] if any(s.job.verdict and not s.base.verdict for s in updates) else []
    reporters = (target for update in updates for target, _ in update.reports)
    components.wake(connection, [*gates, *reviews, *reporters])


def log_transitions(updates: Sequence[JobUpdate]) -> None:
    """Logs each transition. Call it once they are committed."""
    log.each(
        "transition", (_line(update.job, change) for update in updates for change in update.history)
    )


def _concerns_the_gates(update: JobUpdate) -> bool:
    job = update.job
    return job.state.ended or job.stage is Stage.WAITING or job.stage is not update.base.stage


def lock(connection: sa.Connection, ids: Sequence[int]) -> dict[int, int]:
    """Returns their versions. Locks are taken in order of id, so that writers cannot deadlock."""
    versions: dict[int, int] = {}
    for chunk in chunks(sorted(ids)):
        query = sa.select(JOBS.c.id, JOBS.c.version).where(JOBS.c.id.in_(chunk))
        versions.update(connection.execute(query.order_by(JOBS.c.id).with_for_update()).all())
    return versions


def _line(job: JobSnapshot, change: HistoryEntry) -> dict[str, object]:
    return {
        "job": job.id,
        "event": change.event,
        "from": change.from_state,
        "to": change.to_state,
        "reason": change.reason,
        "exit_code": job.exit_code if change.to_state.ended else None,
        "cluster": job.cluster,
        "native_id": job.latest and job.latest.native_id,
        "detail": change.detail,
    }
