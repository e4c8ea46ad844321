"""The reports that wait in the outbox, in order for each job and reporter."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.job import Targets
from tracker.core.reports import Ending, Report
from tracker.core.states import EffectStatus, Outcome, State
from tracker.store import outbox
from tracker.store.database import upsert
from tracker.store.outbox import IS_REPORT, WAITING, Backlog
from tracker.store.tables import ATTEMPTS, JOBS, MEMOS, OUTBOX

_DEAD = OUTBOX.c.status == sa.literal_column("'dead'")


class Queued(NamedTuple):
    id: int
    job_id: int
    tries: int
    created_at: datetime
    report: Report


class Subscription(NamedTuple):
    job_id: int
    cluster: str
    source: str
    group_name: str | None
    labels: Mapping[str, str]
    targets: Targets | None


def due(
    connection: sa.Connection, target: str, now: datetime, limit: int, *, untried: bool = False
) -> list[Queued]:
    """The oldest, less those whose job has an earlier one that must wait.

    With `untried`, any that has failed before must wait.
    """
    earlier = OUTBOX.alias("earlier")
    must_wait = earlier.c.next_try_at > now
    if untried:
        must_wait |= earlier.c.next_try_at.is_not(None) & (earlier.c.tries > 0)
    blocked = sa.select(1).where(
        earlier.c.job_id == OUTBOX.c.job_id,
        earlier.c.id <= OUTBOX.c.id,
        earlier.c.target + "" == target,  # So that SQLite goes by the job, not by the target.
        must_wait,
    )
    query = sa.select(*(OUTBOX.c[name] for name in Queued._fields)).where(
        OUTBOX.c.target == target, WAITING, OUTBOX.c.next_try_at <= now, ~blocked.exists()
    )
    return [Queued(*row) for row in connection.execute(query.order_by(OUTBOX.c.id).limit(limit))]


def memo(connection: sa.Connection, target: str, job_id: int) -> str | None:
    query = sa.select(MEMOS.c.text).filter_by(job_id=job_id, target=target)
    text: str | None = connection.scalar(query)
    return text


def delivered(
    connection: sa.Connection, target: str, sent: Sequence[Queued], memo: str | None
) -> None:
    """To revive an earlier one that is dead would now be out of order."""
    _close(connection, sent, EffectStatus.DONE, None)
    job_id = sent[0].job_id
    overtaken = OUTBOX.update().filter_by(job_id=job_id, target=target)
    overtaken = overtaken.where(_DEAD, OUTBOX.c.id < sent[0].id)
    connection.execute(overtaken.values(status=EffectStatus.SUPERSEDED))
    if memo is not None:
        insert = upsert(connection, MEMOS).values(job_id=job_id, target=target, text=memo)
        keys = ["job_id", "target"]
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_={"text": memo}))


def refused(connection: sa.Connection, sent: Sequence[Queued], error: str) -> None:
    _close(connection, sent, EffectStatus.DEAD, error)


def postpone(
    connection: sa.Connection, sent: Sequence[Queued], error: str, now: datetime, until: datetime
) -> None:
    connection.execute(
        _these(sent).values(
            tries=OUTBOX.c.tries + 1,
            last_error=error,
            next_try_at=until,
            failing_since=sa.func.coalesce(
                OUTBOX.c.failing_since, sa.literal(now, OUTBOX.c.failing_since.type)
            ),
        )
    )


def note_outage(connection: sa.Connection, target: str, error: str, now: datetime) -> None:
    """It counts against those that were not tried, too."""
    untried = OUTBOX.update().filter_by(target=target, failing_since=None).where(WAITING)
    connection.execute(untried.values(failing_since=now, last_error=error))


def end_outage(connection: sa.Connection, target: str) -> None:
    """Those that were never tried start afresh, so that a hiccup does not kill a long backlog."""
    untried = OUTBOX.update().filter_by(target=target, tries=0)
    untried = untried.where(WAITING, OUTBOX.c.failing_since.is_not(None))
    connection.execute(untried.values(failing_since=None, last_error=None))


def pause(connection: sa.Connection, target: str, until: datetime) -> None:
    """It is stored, so that the next process keeps to it too."""
    sooner = OUTBOX.update().filter_by(target=target).where(WAITING, OUTBOX.c.next_try_at < until)
    connection.execute(sooner.values(next_try_at=until))


def give_up(
    connection: sa.Connection,
    target: str,
    failing_since: datetime,
    among: Sequence[Queued] | None = None,
) -> int:
    old = _these(among) if among else OUTBOX.update().filter_by(target=target)
    old = old.where(WAITING, OUTBOX.c.failing_since <= failing_since)
    return connection.execute(old.values(status=EffectStatus.DEAD, next_try_at=None)).rowcount


def dead(connection: sa.Connection) -> dict[int, dict[str, str]]:
    """By job and target, the last error."""
    query = sa.select(OUTBOX.c.job_id, OUTBOX.c.target, OUTBOX.c.last_error).where(_DEAD, IS_REPORT)
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for job_id, target, error in connection.execute(query):
        found[job_id][target] = error
    return found


def targets_of_the_dead(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(OUTBOX.c.target).where(_DEAD, IS_REPORT).distinct()))


def revive(connection: sa.Connection, job_ids: Sequence[int], now: datetime) -> None:
    fresh = {"status": EffectStatus.WAITING, "tries": 0, "next_try_at": now, "failing_since": None}
    for chunk in chunks(job_ids):
        its = OUTBOX.update().where(OUTBOX.c.job_id.in_(chunk), _DEAD, IS_REPORT)
        connection.execute(its.values(fresh))


def backlogs(connection: sa.Connection) -> dict[str, Backlog]:
    """By target."""
    return outbox.backlogs(connection, IS_REPORT)


def subscriptions(connection: sa.Connection, clusters: Collection[str]) -> Iterator[Subscription]:
    """Of the live jobs."""
    query = sa.select(JOBS.c.id, *(JOBS.c[name] for name in Subscription._fields[1:]))
    rows = connection.execute(query.where(JOBS.c.cluster.in_(clusters), JOBS.c.ended_at.is_(None)))
    return (Subscription(*row) for row in rows)


def set_targets(connection: sa.Connection, targets: Sequence[tuple[int, Targets | None]]) -> None:
    update = JOBS.update().where(JOBS.c.id == sa.bindparam("job"))
    connection.execute(update, [{"job": job_id, "targets": its} for job_id, its in sorted(targets)])


def endings(connection: sa.Connection, cluster: str, since: datetime) -> list[Ending]:
    """Oldest first. Only the latest attempt of a job has a reason."""
    its = ATTEMPTS.c
    reason = sa.case((its.number == JOBS.c.attempt, JOBS.c.reason))
    query = sa.select(its.job_id, its.native_id, its.own_id, its.ended_at, its.outcome, reason)
    query = query.join_from(ATTEMPTS, JOBS).where(
        JOBS.c.cluster == cluster,
        its.ended_at >= since,
        its.native_id.is_not(None),
        its.outcome != Outcome.ABANDONED,
    )
    return [
        Ending(job_id, native_id, own_id, at, State(outcome), why)
        for job_id, native_id, own_id, at, outcome, why in connection.execute(
            query.order_by(its.ended_at)
        )
    ]


def _these(sent: Sequence[Queued]) -> sa.Update:
    return OUTBOX.update().where(OUTBOX.c.id.in_([queued.id for queued in sent]))


def _close(
    connection: sa.Connection, sent: Sequence[Queued], status: EffectStatus, error: str | None
) -> None:
    values = {"status": status, "last_error": error, "next_try_at": None}
    connection.execute(_these(sent).values(tries=OUTBOX.c.tries + 1, **values))
