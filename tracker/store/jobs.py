"""Reads jobs for the rules, and writes the steps that they take.

A step is written whole, with its history and effects, and only if its job has not been written
since it was read. Rows travel as tuples, never as ORM objects, which cost ten times as much.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tracker import log
from tracker.core.chunks import chunks
from tracker.core.events import Change
from tracker.core.machine import Step
from tracker.core.policy import Policy
from tracker.core.states import Stage, State
from tracker.core.tracked import Attempt, Tracked, Verdict, Wish
from tracker.store import clusters, outbox
from tracker.store.database import Database
from tracker.store.leases import GATES, REVIEWS, Lease
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS

_JOB = [field.name for field in fields(Tracked) if field.name not in ("wish", "latest")]
_FIXED = ("id", "cluster", "array_id", "array_index", "policy", "targets")
_WISH = ["wish", "wish_reason", "wish_actor", "wish_sent"]
_ATTEMPT = [field.name for field in fields(Attempt)]
_CHANGE = [field.name for field in fields(Change)]

WITH_LATEST_ATTEMPT = JOBS.outerjoin(
    ATTEMPTS, (ATTEMPTS.c.job_id == JOBS.c.id) & (ATTEMPTS.c.number == JOBS.c.attempt)
)
_SELECT = sa.select(
    *(JOBS.c[name] for name in _JOB + _WISH), *(ATTEMPTS.c[name] for name in _ATTEMPT)
).select_from(WITH_LATEST_ATTEMPT)


def live_on(cluster: str) -> sa.ColumnElement[bool]:
    return (JOBS.c.cluster == cluster) & JOBS.c.ended_at.is_(None)


def with_scheduler(connection: sa.Connection, cluster: str) -> list[Tracked]:
    """The live jobs that the cluster has, or may have, and that no source reports on."""
    may_have = (JOBS.c.state != State.PENDING) | ATTEMPTS.c.in_flight
    query = _SELECT.where(
        live_on(cluster), may_have, ~JOBS.c.followed, ATTEMPTS.c.verdict.is_(None)
    )
    return sorted(map(_tracked, connection.execute(query)), key=lambda job: job.id)


def verdicts(connection: sa.Connection) -> dict[int, Verdict]:
    """Of the jobs that wait for a second opinion."""
    query = sa.select(ATTEMPTS.c.job_id, ATTEMPTS.c.verdict).where(ATTEMPTS.c.verdict.is_not(None))
    return dict(connection.execute(query).all())


def get(connection: sa.Connection, job_id: int) -> Tracked:
    return _tracked(connection.execute(_SELECT.where(JOBS.c.id == job_id)).one())


def several(connection: sa.Connection, ids: Sequence[int]) -> list[Tracked]:
    """In order of id."""
    queries = (_SELECT.where(JOBS.c.id.in_(chunk)) for chunk in chunks(sorted(ids)))
    return [
        _tracked(row) for query in queries for row in connection.execute(query.order_by(JOBS.c.id))
    ]


def begin_steps(connection: sa.Connection, ids: Sequence[int], now: datetime) -> list[Step]:
    """Locks the jobs until the write transaction ends, so that these steps cannot go stale."""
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
    attempted = [step for step in steps if step.job.latest != step.base.latest]
    opened = [step for step in attempted if _number(step.base) != _number(step.job)]
    amended = [step for step in attempted if _number(step.base) == _number(step.job)]
    this_attempt = (ATTEMPTS.c.job_id == sa.bindparam("job")) & (
        ATTEMPTS.c.number == sa.bindparam("which")
    )
    statements: list[tuple[sa.Executable, list[dict[str, Any]]]] = [
        (
            JOBS.update().where(JOBS.c.id == sa.bindparam("job")),
            [_job_row(step.job) for step in steps],
        ),
        (
            ATTEMPTS.update().where(this_attempt),
            [_attempt_row(s.job, job=s.job.id, which=_number(s.job)) for s in amended],
        ),
        (ATTEMPTS.insert(), [_attempt_row(s.job, job_id=s.job.id) for s in opened]),
        (HISTORY.insert(), [_history_row(s, change) for s in steps for change in s.history]),
    ]
    for statement, rows in statements:
        if rows:
            connection.execute(statement, rows)
    outbox.record(connection, steps)
    gates = [GATES] if any(map(_concerns_the_gates, steps)) else []
    reviews = [REVIEWS] if any(s.job.verdict and not s.base.verdict for s in steps) else []
    reporters = (target for step in steps for target, _ in step.reports)
    clusters.nudge(connection, [*gates, *reviews, *reporters])


def announce(steps: Sequence[Step]) -> None:
    """Logs each transition. Call it once they are committed."""
    for step in steps:
        job = step.job
        for change in step.history:
            log.info(
                "transition",
                job=job.id,
                event=change.event,
                **{"from": change.from_state, "to": change.to_state},
                reason=change.reason,
                exit_code=job.exit_code if change.to_state.ended else None,
                cluster=job.cluster,
                native_id=job.latest and job.latest.native_id,
                detail=change.detail,
            )


def wish_columns(wish: Wish | None) -> dict[str, Any]:
    values = (
        (wish.action, wish.reason, wish.actor, wish.sent) if wish else (None, None, None, False)
    )
    return dict(zip(_WISH, values, strict=True))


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


def _tracked(row: Sequence[Any]) -> Tracked:
    job, wish, attempt = row[: len(_JOB)], row[len(_JOB) : -len(_ATTEMPT)], row[-len(_ATTEMPT) :]
    values = dict(zip(_JOB, job, strict=True))
    values["policy"] = Policy.from_json(values["policy"] or "{}")
    return Tracked(
        **values,
        wish=Wish(*wish) if wish[0] else None,
        latest=Attempt(*attempt) if attempt[0] else None,
    )


def _number(job: Tracked) -> int:
    return job.latest.number if job.latest else 0


def _job_row(job: Tracked) -> dict[str, Any]:
    row = {name: getattr(job, name) for name in _JOB if name not in _FIXED}
    row.update(wish_columns(job.wish), job=job.id, version=job.version + 1, attempt=_number(job))
    return row


def _attempt_row(of: Tracked, /, **keys: int) -> dict[str, Any]:
    return {name: getattr(of.attempt, name) for name in _ATTEMPT} | keys


def _history_row(step: Step, change: Change) -> dict[str, Any]:
    row = {name: getattr(change, name) for name in _CHANGE}
    return row | {"job_id": step.job.id, "attempt": _number(step.job), "recorded_at": step.now}
