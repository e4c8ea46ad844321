"""Side effects that have been decided and committed, and are still to be delivered."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.machine import Step
from tracker.core.states import EffectStatus
from tracker.store.tables import OUTBOX

# A literal, because a partial index is not used for a bound value.
_WAITING = OUTBOX.c.status == sa.literal_column("'waiting'")


class Waiting(NamedTuple):
    id: int
    job_id: int
    attempt: int
    kind: str
    tries: int
    created_at: datetime


def target_of(cluster: str) -> str:
    return f"cluster:{cluster}"


def record(connection: sa.Connection, steps: Sequence[Step]) -> None:
    """Writes what the machine's callbacks decided."""
    settled = [
        {"job": step.job.id, "whose": target_of(step.job.cluster), "status": step.settled}
        for step in steps
        if step.settled
    ]
    if settled:
        update = OUTBOX.update().where(
            OUTBOX.c.job_id == sa.bindparam("job"),
            # Not a plain comparison, which would tempt SQLite to walk the target's whole backlog.
            OUTBOX.c.target + "" == sa.bindparam("whose"),
            _WAITING,
        )
        connection.execute(update.values(next_try_at=None), settled)
    new = [
        {
            "job_id": step.job.id,
            "attempt": step.job.attempt.number,
            "target": target_of(step.job.cluster),
            "kind": effect.action.value,
            "status": effect.status,
            "tries": 0,
            "created_at": step.now,
            "next_try_at": step.now if effect.status is EffectStatus.WAITING else None,
        }
        for step in steps
        for effect in step.effects
    ]
    if new:
        connection.execute(OUTBOX.insert(), new)


def due(connection: sa.Connection, target: str, now: datetime) -> list[Waiting]:
    query = (
        sa.select(*(OUTBOX.c[name] for name in Waiting._fields))
        .where(OUTBOX.c.target == target, _WAITING, OUTBOX.c.next_try_at <= now)
        .order_by(OUTBOX.c.id)
    )
    return [Waiting(*row) for row in connection.execute(query)]


def next_try(connection: sa.Connection, target: str, after: datetime) -> datetime | None:
    query = sa.select(sa.func.min(OUTBOX.c.next_try_at)).where(
        OUTBOX.c.target == target, _WAITING, OUTBOX.c.next_try_at > after
    )
    soonest: datetime | None = connection.scalar(query)
    return soonest


def count_try(connection: sa.Connection, next_tries: Mapping[int, datetime]) -> None:
    if next_tries:
        update = OUTBOX.update().where(OUTBOX.c.id == sa.bindparam("effect"), _WAITING)
        rows = [{"effect": id_, "next_try_at": at} for id_, at in next_tries.items()]
        connection.execute(update.values(tries=OUTBOX.c.tries + 1), rows)


def note_errors(connection: sa.Connection, errors: Mapping[int, str]) -> None:
    if errors:
        update = OUTBOX.update().where(OUTBOX.c.id == sa.bindparam("effect"))
        connection.execute(update, [{"effect": id_, "last_error": e} for id_, e in errors.items()])
