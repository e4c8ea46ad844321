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
from tracker.core.job import Tracked, Verdict
from tracker.core.states import Stage, State
from tracker.lifecycle.events import Change
from tracker.lifecycle.machine import Step
from tracker.store import components, job_rows, outbox
from tracker.store.database import Database, is_sqlite
from tracker.store.job_rows import WITH_LATEST_ATTEMPT
from tracker.store.leases import GATES, REVIEWS, Lease
from tracker.store.tables import ATTEMPTS, JOBS
from tracker.system import log

_SEVERAL = job_rows.SELECT.where(JOBS.c.id.in_(sa.bindparam("ids"))).order_by(JOBS.c.id)


def live_on(cluster: str) -> sa.ColumnElement[bool]:
    return (JOBS.c.cluster == cluster) & JOBS.c.ended_at.is_(None)


class Entry(NamedTuple):
    """As much of a job as a poll must know before it asks."""

    id: int
    version: int
    realm: str
    uid: str | None

    @classmethod
    def of(cls, job: Tracked) -> "Entry":
        return cls(job.id, job.version, job.attempt.realm, job.attempt.uid)


def polled_on(cluster: str) -> sa.ColumnElement[bool]:
    """The live jobs that the cluster has, or may have, and that no source reports on."""
    may_have = (JOBS.c.state != State.PENDING) | ATTEMPTS.c.in_flight
    return live_on(cluster) & may_have & ~JOBS.c.followed & ATTEMPTS.c.verdict.is_(None)


def with_scheduler(connection: sa.Connection, cluster: str) -> list[Entry]:
    """In order of id."""
    query = sa.select(JOBS.c.id, JOBS.c.version, ATTEMPTS.c.realm, ATTEMPTS.c.uid)
    query = query.select_from(WITH_LATEST_ATTEMPT).where(polled_on(cluster))
    return sorted(map(Entry._make, connection.execute(query).all()))


def verdicts(connection: sa.Connection) -> dict[int, Verdict]:
    """Of the jobs that wait for a second opinion."""
    query = sa.select(ATTEMPTS.c.job_id, ATTEMPTS.c.verdict).where(ATTEMPTS.c.verdict.is_not(None))
    return dict(connection.execute(query).all())


def get(connection: sa.Connection, job_id: int) -> Tracked:
    return job_rows.tracked(connection.execute(job_rows.SELECT.where(JOBS.c.id == job_id)).one())


def several(connection: sa.Connection, ids: Sequence[int]) -> list[Tracked]:
    """In order of id."""
    rows = (connection.execute(_SEVERAL, {"ids": chunk}).all() for chunk in chunks(sorted(ids)))
    return list(map(job_rows.tracked, chain.from_iterable(rows)))


def begin_steps(connection: sa.Connection, ids: Sequence[int], now: datetime) -> list[Step]:
    """Locks the jobs until the write transaction ends, so that these steps cannot go stale."""
    if not is_sqlite(connection):  # There, a write transaction has locked them all.
        lock(connection, ids)
    return [Step(job, now) for job in several(connection, ids)]


def update(
    lease: Lease, ids: Sequence[int], now: datetime, decide: Callable[[Step], None]
) -> list[Step]:
    """For news that cannot go stale, such as a scheduler's answer to a submission."""
    steps = []
    for batch in lease.batches(ids):
        with lease.write() as connection:
            begun = begin_steps(connection, batch, now)
            for step in begun:
                decide(step)
            write(connection, begun)
        announce(begun)
        steps += begun
    return steps


def commit(
    writer: Lease | Database,
    steps: Sequence[Step],
    also: Callable[[sa.Connection, Sequence[Step]], None] = lambda connection, steps: None,
) -> list[Step]:
    """Writes those steps whose jobs are still as they were read, and returns them.

    `also` is called in each transaction, with the steps that it writes.
    """
    written: list[Step] = []
    for batch in writer.batches([step for step in steps if step.changed]):
        with writer.write() as connection:
            versions = lock(connection, [step.job.id for step in batch])
            fresh = [step for step in batch if versions.get(step.job.id) == step.base.version]
            write(connection, fresh)
            also(connection, fresh)
        announce(fresh)
        written += fresh
    return written


def write(connection: sa.Connection, steps: Sequence[Step]) -> None:
    """The caller has locked the jobs, and knows that the steps start from their present state."""
    steps = [step for step in steps if step.changed]
    job_rows.write(connection, steps)
    outbox.record(connection, steps)
    gates = [GATES] if any(map(_concerns_the_gates, steps)) else []
    reviews = [REVIEWS] if any(s.job.verdict and not s.base.verdict for s in steps) else []
    reporters = (target for step in steps for target, _ in step.reports)
    components.nudge(connection, [*gates, *reviews, *reporters])


def announce(steps: Sequence[Step]) -> None:
    """Logs each transition. Call it once they are committed."""
    log.each("transition", (_line(step.job, change) for step in steps for change in step.history))


def _concerns_the_gates(step: Step) -> bool:
    job = step.job
    return job.state.ended or job.stage is Stage.WAITING or job.stage is not step.base.stage


def lock(connection: sa.Connection, ids: Sequence[int]) -> dict[int, int]:
    """Returns their versions. Locks are taken in order of id, so that writers cannot deadlock."""
    versions: dict[int, int] = {}
    for chunk in chunks(sorted(ids)):
        query = sa.select(JOBS.c.id, JOBS.c.version).where(JOBS.c.id.in_(chunk))
        versions.update(connection.execute(query.order_by(JOBS.c.id).with_for_update()).all())
    return versions


def _line(job: Tracked, change: Change) -> dict[str, object]:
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
