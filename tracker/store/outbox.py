"""The outbox: effects that have been committed with a transition, and wait to be carried out."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.reports import Report
from tracker.core.states import EffectStatus
from tracker.lifecycle.events import BaseJobUpdate
from tracker.store import bulk
from tracker.store.database import session_on
from tracker.store.tables import OUTBOX, StoredEffect

# The statuses are literals, because a partial index is not used for a bound value.
WAITING = col(StoredEffect.status) == sa.literal_column("'waiting'")
DEAD = col(StoredEffect.status) == sa.literal_column("'dead'")
IS_REPORT = col(StoredEffect.report).is_not(None)
HOOKS = "hooks"
"""The target of the effects that run a prepare or a cleanup command."""


class Waiting(NamedTuple):
    """An effect that has not been carried out."""

    id: int
    job_id: int
    attempt: int
    kind: str
    tries: int
    created_at: datetime
    last_error: str | None


SELECT = sa.select(
    col(StoredEffect.id),
    col(StoredEffect.job_id),
    col(StoredEffect.attempt),
    col(StoredEffect.kind),
    col(StoredEffect.tries),
    col(StoredEffect.created_at),
    col(StoredEffect.last_error),
)
"""This query selects the fields of `Waiting`."""


class Backlog(NamedTuple):
    """How many effects wait for one target, and when the oldest of them was created."""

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
    """Return the target of the holds, releases and cancels that are sent to a cluster."""
    return f"cluster:{cluster}"


def record(connection: sa.Connection, updates: Sequence[BaseJobUpdate]) -> None:
    """Store the effects that the machine's callbacks added, and close those that they settled."""
    settled = [
        {"job": update.job.id, "whose": target_of(update.job.cluster), "status": update.settled}
        for update in updates
        if update.settled
    ]
    if settled:
        statement = sa.update(StoredEffect).where(
            col(StoredEffect.job_id) == sa.bindparam("job"),
            # With a plain comparison, SQLite would scan the target's whole backlog.
            col(StoredEffect.target) + "" == sa.bindparam("whose"),
            WAITING,
        )
        connection.execute(statement.values({StoredEffect.next_try_at: None}), settled)
    new = [
        _new_row(update, target_of(update.job.cluster), effect.action, effect.status)
        for update in updates
        for effect in update.effects
    ]
    new += [
        _new_row(update, HOOKS, hook, EffectStatus.WAITING)
        for update in updates
        for hook in update.hooks
    ]
    new += [
        _new_row(update, target, report.event, EffectStatus.WAITING, report)
        for update in updates
        for target, report in update.reports
    ]
    bulk.insert(connection, OUTBOX, _NewRow._fields, new)


def settle(
    connection: sa.Connection, effect_id: int, status: EffectStatus, error: str | None
) -> None:
    """Give one effect its final status."""
    with session_on(connection) as session:
        effect = session.get_one(StoredEffect, effect_id)
        effect.status, effect.last_error, effect.next_try_at = status, error, None


def supersede(connection: sa.Connection, effect_ids: Sequence[int]) -> None:
    values = {StoredEffect.status: EffectStatus.SUPERSEDED, StoredEffect.next_try_at: None}
    statement = sa.update(StoredEffect).where(col(StoredEffect.id).in_(effect_ids))
    connection.execute(statement.values(values))


def hurry(connection: sa.Connection, job_ids: Sequence[int], now: datetime) -> None:
    """Make the waiting effects of these jobs due at once."""
    statement = sa.update(StoredEffect).values({StoredEffect.next_try_at: now})
    for chunk in chunks(job_ids):
        connection.execute(statement.where(col(StoredEffect.job_id).in_(chunk), WAITING))


def waiting(connection: sa.Connection, target: str) -> list[Waiting]:
    """Return all the effects that wait for a target, oldest first."""
    return _select(connection, col(StoredEffect.target) == target)


def due(connection: sa.Connection, target: str, now: datetime) -> list[Waiting]:
    """Return the effects for a target whose next try is due, oldest first."""
    is_due = col(StoredEffect.next_try_at) <= now
    return _select(connection, col(StoredEffect.target) == target, is_due)


def unsent(connection: sa.Connection, target: str, kind: str) -> list[Waiting]:
    """Return the effects of one kind that have had no try, or only failed ones, oldest first."""
    is_unsent = (col(StoredEffect.tries) == 0) | col(StoredEffect.last_error).is_not(None)
    is_meant = (col(StoredEffect.target) == target) & (col(StoredEffect.kind) == kind)
    return _select(connection, is_meant, is_unsent)


def any_due(connection: sa.Connection, target: str, now: datetime) -> bool:
    is_due = col(StoredEffect.next_try_at) <= now
    query = select(StoredEffect.id).where(WAITING, StoredEffect.target == target, is_due)
    return connection.scalar(query.limit(1)) is not None


def backlogs(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[str, Backlog]:
    """Return the backlog of each target that has one."""
    query = select(StoredEffect.target, sa.func.count(), sa.func.min(StoredEffect.created_at))
    rows = connection.execute(query.where(WAITING, *conditions).group_by(col(StoredEffect.target)))
    return {target: Backlog(number, oldest) for target, number, oldest in rows}


def next_try(connection: sa.Connection, target: str, after: datetime) -> datetime | None:
    """Return the first time later than `after` at which an effect for this target is due."""
    query = select(sa.func.min(StoredEffect.next_try_at)).where(
        StoredEffect.target == target, WAITING, col(StoredEffect.next_try_at) > after
    )
    return connection.scalar(query)


def count_try(connection: sa.Connection, next_tries: Mapping[int, datetime]) -> None:
    """Count one try of each effect, and set when its next try is due."""
    if rows := [{"effect": id_, "next_try_at": at} for id_, at in next_tries.items()]:
        one_more = {StoredEffect.tries: StoredEffect.tries + 1}
        connection.execute(_update_each().where(WAITING).values(one_more), rows)


def postpone(connection: sa.Connection, next_tries: Mapping[int, datetime]) -> None:
    """Set when the next try of each effect is due, without counting a try."""
    if rows := [{"effect": id_, "next_try_at": at} for id_, at in next_tries.items()]:
        connection.execute(_update_each().where(WAITING), rows)


def note_errors(connection: sa.Connection, errors: Mapping[int, str]) -> None:
    """Store the last error of each of these effects."""
    if rows := [{"effect": id_, "last_error": error} for id_, error in errors.items()]:
        connection.execute(_update_each(), rows)


def _update_each() -> sa.Update:
    return sa.update(StoredEffect).where(col(StoredEffect.id) == sa.bindparam("effect"))


def _select(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[Waiting]:
    query = SELECT.where(WAITING, *conditions).order_by(col(StoredEffect.id))
    return [Waiting(*row) for row in connection.execute(query)]


def _new_row(
    update: BaseJobUpdate,
    target: str,
    kind: str,
    status: EffectStatus,
    report: Report | None = None,
) -> _NewRow:
    job, now = update.job, update.now
    attempt = job.latest.number if job.latest else 0
    next_try_at = now if status is EffectStatus.WAITING else None
    return _NewRow(job.id, attempt, target, str(kind), status, report, now, next_try_at)
