"""Reads jobs for the rules, and writes the steps that they take.

A step is written whole, with its history and effects, and only if its job has not been written
since it was read. Rows travel as tuples, never as ORM objects, which cost ten times as much.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker import log
from tracker.core.chunks import chunks
from tracker.core.events import Change
from tracker.core.machine import Step
from tracker.core.policy import PLAIN, Policy
from tracker.core.states import Stage, State
from tracker.core.tracked import Attempt, Tracked, Verdict, Wish
from tracker.store import bulk, clusters, outbox
from tracker.store.database import Database, is_sqlite
from tracker.store.leases import GATES, REVIEWS, Lease
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS

_JOB = Tracked._fields[: Tracked._fields.index("policy")]
"""The fields that are columns just as they are."""
_WISH = ("wish", "wish_reason", "wish_actor", "wish_sent")
_NO_WISH = (None, None, None, False)
_CHANGING = [n for n in _JOB if n not in ("id", "version", "cluster", "array_id", "array_index")]
_changing = attrgetter(*_CHANGING)

WITH_LATEST_ATTEMPT = JOBS.outerjoin(
    ATTEMPTS, (ATTEMPTS.c.job_id == JOBS.c.id) & (ATTEMPTS.c.number == JOBS.c.attempt)
)
_SELECT = sa.select(
    *(JOBS.c[name] for name in (*_JOB, "policy", "targets", *_WISH)),
    *(ATTEMPTS.c[name] for name in Attempt._fields),
).select_from(WITH_LATEST_ATTEMPT)
_SEVERAL = _SELECT.where(JOBS.c.id.in_(sa.bindparam("ids"))).order_by(JOBS.c.id)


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
    return _tracked(connection.execute(_SELECT.where(JOBS.c.id == job_id)).one())


def several(connection: sa.Connection, ids: Sequence[int]) -> list[Tracked]:
    """In order of id."""
    rows = (connection.execute(_SEVERAL, {"ids": chunk}).all() for chunk in chunks(sorted(ids)))
    return list(map(_tracked, chain.from_iterable(rows)))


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
    _write_jobs(connection, steps)
    _write_attempts(connection, steps)
    history = [(s.job.id, _number(s.job), s.now, *change) for s in steps for change in s.history]
    bulk.insert(connection, HISTORY, ("job_id", "attempt", "recorded_at", *Change._fields), history)
    outbox.record(connection, steps)
    gates = [GATES] if any(map(_concerns_the_gates, steps)) else []
    reviews = [REVIEWS] if any(s.job.verdict and not s.base.verdict for s in steps) else []
    reporters = (target for step in steps for target, _ in step.reports)
    clusters.nudge(connection, [*gates, *reviews, *reporters])


def announce(steps: Sequence[Step]) -> None:
    """Logs each transition. Call it once they are committed."""
    log.each("transition", (_line(step.job, change) for step in steps for change in step.history))


def wish_columns(wish: Wish | None) -> dict[str, Any]:
    return dict(zip(_WISH, wish or _NO_WISH, strict=True))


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


def _tracked(row: Sequence[Any]) -> Tracked:
    values, ours = tuple(row), len(row) - len(Attempt._fields)
    policy, targets, *wish = values[len(_JOB) : ours]
    return Tracked._make(
        (
            *values[: len(_JOB)],
            Policy.from_json(policy) if policy else PLAIN,
            targets,
            Wish._make(wish) if wish[0] else None,
            Attempt._make(values[ours:]) if values[ours] else None,
        )
    )


def _number(job: Tracked) -> int:
    return job.latest.number if job.latest else 0


def _write_jobs(connection: sa.Connection, steps: Sequence[Step]) -> None:
    def row(job: Tracked, version: int) -> bulk.Row:
        return version, *_changing(job), *(job.wish or _NO_WISH), _number(job)

    edits = (
        bulk.Edit((s.job.id,), row(s.base, s.base.version), row(s.job, s.base.version + 1))
        for s in steps
    )
    bulk.amend(connection, JOBS, ("version", *_CHANGING, *_WISH, "attempt"), edits)


def _write_attempts(connection: sa.Connection, steps: Sequence[Step]) -> None:
    edits, opened = [], []
    for step in steps:
        old, new = step.base.latest, step.job.latest
        if old and new and old.number == new.number:
            edits.append(bulk.Edit((step.job.id, new.number), old, new))
        elif new:
            opened.append((step.job.id, *new))
    bulk.amend(connection, ATTEMPTS, Attempt._fields, edits)
    bulk.insert(connection, ATTEMPTS, ("job_id", *Attempt._fields), opened)
