"""Side effects that have been decided and committed, and are still to be delivered."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.reports import Report
from tracker.core.states import EffectStatus
from tracker.lifecycle.machine import JobUpdate
from tracker.store import bulk
from tracker.store.tables import OUTBOX

# A literal, because a partial index is not used for a bound value.
WAITING = OUTBOX.c.status == sa.literal_column("'waiting'")
IS_REPORT = OUTBOX.c.report.is_not(None)

HOOKS = "hooks"
"""The target of prepare and cleanup."""


class Waiting(NamedTuple):
    id: int
    job_id: int
    attempt: int
    kind: str
    tries: int
    created_at: datetime
    last_error: str | None


class Backlog(NamedTuple):
    waiting: int
    oldest: datetime


class _NewRow(NamedTuple):
    job_id: int
    attempt: int
    target: str
    kind: str
    status: EffectStatus
    report: Report | None
    created_at: datetime
    next_try_at: datetime | None
    tries: int = 0


def target_of(cluster: str) -> str:
    return f"cluster:{cluster}"


def record(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    """Writes what the machine's callbacks decided."""
    settled = [
        {"job": update.job.id, "whose": target_of(update.job.cluster), "status": update.settled}
        for update in updates
        if update.settled
    ]
    if settled:
        update = OUTBOX.update().where(
            OUTBOX.c.job_id == sa.bindparam("job"),
            # Not a plain comparison, which would tempt SQLite to walk the target's whole backlog.
            OUTBOX.c.target + "" == sa.bindparam("whose"),
            WAITING,
        )
        connection.execute(update.values(next_try_at=None), settled)
    new = [
        _row(update, target_of(update.job.cluster), effect.action, effect.status)
        for update in updates
        for effect in update.effects
    ]
    new += [
        _row(update, HOOKS, hook, EffectStatus.WAITING)
        for update in updates
        for hook in update.hooks
    ]
    new += [
        _row(update, target, report.event, EffectStatus.WAITING, report)
        for update in updates
        for target, report in update.reports
    ]
    bulk.insert(connection, OUTBOX, _NewRow._fields, new)


def settle(
    connection: sa.Connection, effect_id: int, status: EffectStatus, error: str | None
) -> None:
    values = {"status": status, "last_error": error, "next_try_at": None}
    connection.execute(OUTBOX.update().filter_by(id=effect_id).values(values))


def supersede(connection: sa.Connection, effect_ids: Sequence[int]) -> None:
    update = OUTBOX.update().where(OUTBOX.c.id.in_(effect_ids))
    connection.execute(update.values(status=EffectStatus.SUPERSEDED, next_try_at=None))


def hurry(connection: sa.Connection, job_ids: Sequence[int], now: datetime) -> None:
    """Makes their waiting effects due."""
    for chunk in chunks(job_ids):
        update = OUTBOX.update().where(OUTBOX.c.job_id.in_(chunk), WAITING)
        connection.execute(update.values(next_try_at=now))


def waiting(connection: sa.Connection, target: str) -> list[Waiting]:
    return _select(connection, OUTBOX.c.target == target)


def due(connection: sa.Connection, target: str, now: datetime) -> list[Waiting]:
    return _select(connection, OUTBOX.c.target == target, OUTBOX.c.next_try_at <= now)


def backlogs(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, Backlog]:
    """By target."""
    query = sa.select(OUTBOX.c.target, sa.func.count(), sa.func.min(OUTBOX.c.created_at))
    rows = connection.execute(query.where(WAITING, *conditions).group_by(OUTBOX.c.target))
    return {target: Backlog(number, oldest) for target, number, oldest in rows}


def next_try(connection: sa.Connection, target: str, after: datetime) -> datetime | None:
    query = sa.select(sa.func.min(OUTBOX.c.next_try_at)).where(
        OUTBOX.c.target == target, WAITING, OUTBOX.c.next_try_at > after
    )
    soonest: datetime | None = connection.scalar(query)
    return soonest


def count_try(connection: sa.Connection, next_tries: Mapping[int, datetime]) -> None:
    if next_tries:
        update = OUTBOX.update().where(OUTBOX.c.id == sa.bindparam("effect"), WAITING)
        rows = [{"effect": id_, "next_try_at": at} for id_, at in next_tries.items()]
        connection.execute(update.values(tries=OUTBOX.c.tries + 1), rows)


def note_errors(connection: sa.Connection, errors: Mapping[int, str]) -> None:
    if errors:
        update = OUTBOX.update().where(OUTBOX.c.id == sa.bindparam("effect"))
        connection.execute(update, [{"effect": id_, "last_error": e} for id_, e in errors.items()])


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Waiting]:
    query = sa.select(*(OUTBOX.c[name] for name in Waiting._fields)).where(WAITING, *conditions)
    return [Waiting(*row) for row in connection.execute(query.order_by(OUTBOX.c.id))]


def _row(
    update: JobUpdate, target: str, kind: str, status: EffectStatus, report: Report | None = None
) -> _NewRow:
    attempt = update.job.latest.number if update.job.latest else 0
    next_try_at = update.now if status is EffectStatus.WAITING else None
    return _NewRow(
        update.job.id, attempt, target, str(kind), status, report, update.now, next_try_at
    )
