"""The reports in the outbox, which are delivered in order for each job and reporter."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import UTCDateTime, col, select

from tracker.core.chunks import chunks
from tracker.core.job import Targets
from tracker.core.reports import Ending, Report
from tracker.core.states import EffectStatus, Outcome, State
from tracker.store import outbox
from tracker.store.database import session_on
from tracker.store.outbox import DEAD, IS_REPORT, WAITING, Backlog
from tracker.store.tables import (
    StoredAttempt,
    StoredEffect,
    StoredJob,
    StoredMemo,
)


class Queued(NamedTuple):
    """A report that waits in the outbox."""

    id: int
    job_id: int
    tries: int
    created_at: datetime
    report: Report


class Subscription(NamedTuple):
    """The reporters that are told about a job, with the facts by which they choose their jobs."""

    job_id: int
    cluster: str
    source: str
    group_name: str | None
    labels: Mapping[str, str]
    targets: Targets | None


def due(
    connection: sa.Connection, target: str, now: datetime, limit: int, *, untried: bool = False
) -> list[Queued]:
    """Return the oldest reports that are due, except those behind one of their job's that is not.

    With `untried`, a report that has failed before is treated as not due.
    """
    earlier = aliased(StoredEffect, name="earlier")
    must_wait = col(earlier.next_try_at) > now
    if untried:
        must_wait |= col(earlier.next_try_at).is_not(None) & (col(earlier.tries) > 0)
    blocked = sa.select(1).where(
        col(earlier.job_id) == StoredEffect.job_id,
        col(earlier.id) <= StoredEffect.id,
        # This makes SQLite search by the job, and not through the target's whole backlog.
        col(earlier.target) + "" == target,
        must_wait,
    )
    query = sa.select(
        col(StoredEffect.id),
        col(StoredEffect.job_id),
        col(StoredEffect.tries),
        col(StoredEffect.created_at),
        col(StoredEffect.report),
    ).where(
        col(StoredEffect.target) == target,
        WAITING,
        col(StoredEffect.next_try_at) <= now,
        ~blocked.exists(),
    )
    rows = connection.execute(query.order_by(col(StoredEffect.id)).limit(limit))
    return list(map(Queued._make, rows))


def memo(connection: sa.Connection, target: str, job_id: int) -> str | None:
    """Return what a reporter asked to have remembered about a job."""
    with session_on(connection) as session:
        row = session.get(StoredMemo, {"job_id": job_id, "target": target})
        return row.text if row else None


def delivered(
    connection: sa.Connection, target: str, sent: Sequence[Queued], memo: str | None
) -> None:
    """Mark one job's reports as done, and store the reporter's new memo if it gave one.

    The job's earlier dead reports are superseded, because they would now arrive out of order.
    """
    _close(connection, sent, EffectStatus.DONE, None)
    job_id = sent[0].job_id
    overtaken = _update_target(target).where(
        col(StoredEffect.job_id) == job_id, DEAD, col(StoredEffect.id) < sent[0].id
    )
    connection.execute(overtaken.values({StoredEffect.status: EffectStatus.SUPERSEDED}))
    if memo is not None:
        with session_on(connection) as session:
            session.merge(StoredMemo(job_id=job_id, target=target, text=memo))


def refused(connection: sa.Connection, sent: Sequence[Queued], error: str) -> None:
    """Mark reports as dead, because their service will never accept them."""
    _close(connection, sent, EffectStatus.DEAD, error)


def postpone(
    connection: sa.Connection, sent: Sequence[Queued], error: str, now: datetime, until: datetime
) -> None:
    """Count a failed try of these reports, and set when the next is due."""
    failing_since = col(StoredEffect.failing_since)
    values = {
        StoredEffect.tries: StoredEffect.tries + 1,
        StoredEffect.last_error: error,
        StoredEffect.next_try_at: until,
        failing_since: sa.func.coalesce(failing_since, sa.type_coerce(now, UTCDateTime)),
    }
    connection.execute(_update_these(sent).values(values))


def note_outage(connection: sa.Connection, target: str, error: str, now: datetime) -> None:
    """Record that all of a target's waiting reports are failing, even those not yet tried."""
    untried = _update_target(target).where(col(StoredEffect.failing_since).is_(None), WAITING)
    values = {StoredEffect.failing_since: now, StoredEffect.last_error: error}
    connection.execute(untried.values(values))


def end_outage(connection: sa.Connection, target: str) -> None:
    """Clear the outage from the reports that were never tried.

    Otherwise one short outage could make the end of a long backlog expire.
    """
    untried = _update_target(target).where(
        col(StoredEffect.tries) == 0, WAITING, col(StoredEffect.failing_since).is_not(None)
    )
    values = {StoredEffect.failing_since: None, StoredEffect.last_error: None}
    connection.execute(untried.values(values))


def pause(connection: sa.Connection, target: str, until: datetime) -> None:
    """Delay all of a target's reports. The pause is stored, so the next process keeps it too."""
    sooner = _update_target(target).where(WAITING, col(StoredEffect.next_try_at) < until)
    connection.execute(sooner.values({StoredEffect.next_try_at: until}))


def give_up(
    connection: sa.Connection,
    target: str,
    failing_since: datetime,
    among: Sequence[Queued] | None = None,
) -> int:
    """Mark the reports that have been failing since a time as dead, and return how many."""
    old = _update_these(among) if among else _update_target(target)
    old = old.where(WAITING, col(StoredEffect.failing_since) <= failing_since)
    values = {StoredEffect.status: EffectStatus.DEAD, StoredEffect.next_try_at: None}
    return connection.execute(old.values(values)).rowcount


def dead(connection: sa.Connection) -> dict[int, dict[str, str | None]]:
    """Return the last error of the dead reports, by job and target."""
    query = select(StoredEffect.job_id, StoredEffect.target, StoredEffect.last_error)
    found: dict[int, dict[str, str | None]] = defaultdict(dict)
    for job_id, target, error in connection.execute(query.where(DEAD, IS_REPORT)):
        found[job_id][target] = error
    return found


def targets_of_the_dead(connection: sa.Connection) -> set[str]:
    """Return the targets that have a dead report."""
    return set(connection.scalars(select(StoredEffect.target).where(DEAD, IS_REPORT).distinct()))


def revive(connection: sa.Connection, job_ids: Sequence[int], now: datetime) -> None:
    """Make the dead reports of these jobs wait again, as if they were new."""
    as_new = {
        StoredEffect.status: EffectStatus.WAITING,
        StoredEffect.tries: 0,
        StoredEffect.next_try_at: now,
        StoredEffect.failing_since: None,
    }
    statement = sa.update(StoredEffect).values(as_new)
    for chunk in chunks(job_ids):
        connection.execute(statement.where(col(StoredEffect.job_id).in_(chunk), DEAD, IS_REPORT))


def backlogs(connection: sa.Connection) -> dict[str, Backlog]:
    """Return the backlog of each reporter that has one, by target."""
    return outbox.backlogs(connection, IS_REPORT)


def subscriptions(connection: sa.Connection, clusters: Collection[str]) -> Iterator[Subscription]:
    """Yield the subscription of each live job on these clusters."""
    query = sa.select(
        col(StoredJob.id),
        col(StoredJob.cluster),
        col(StoredJob.source),
        col(StoredJob.group_name),
        col(StoredJob.labels),
        col(StoredJob.targets),
    ).where(col(StoredJob.cluster).in_(clusters), col(StoredJob.ended_at).is_(None))
    return (Subscription(*row) for row in connection.execute(query))


def set_targets(connection: sa.Connection, targets: Sequence[tuple[int, Targets | None]]) -> None:
    """Replace the reporters of each of these jobs."""
    rows = [{"job": job_id, "targets": new} for job_id, new in sorted(targets)]
    connection.execute(sa.update(StoredJob).where(col(StoredJob.id) == sa.bindparam("job")), rows)


def endings(connection: sa.Connection, cluster: str, since: datetime) -> list[Ending]:
    """Return how a cluster's attempts ended since a time, oldest first.

    Only the latest attempt of a job has a reason.
    """
    is_latest = col(StoredAttempt.number) == StoredJob.attempt
    query = (
        sa.select(
            col(StoredAttempt.job_id),
            col(StoredAttempt.native_id),
            col(StoredAttempt.own_id),
            col(StoredAttempt.ended_at),
            col(StoredAttempt.outcome),
            sa.case((is_latest, col(StoredJob.reason))),
        )
        .join_from(StoredAttempt, StoredJob)
        .where(
            col(StoredJob.cluster) == cluster,
            col(StoredAttempt.ended_at) >= since,
            col(StoredAttempt.native_id).is_not(None),
            col(StoredAttempt.outcome) != Outcome.ABANDONED,
        )
        .order_by(col(StoredAttempt.ended_at))
    )
    return [
        Ending._make((*ids_and_time, State(str(outcome)), reason))
        for *ids_and_time, outcome, reason in connection.execute(query)
    ]


def _update_target(target: str) -> sa.Update:
    return sa.update(StoredEffect).where(col(StoredEffect.target) == target)


def _update_these(sent: Sequence[Queued]) -> sa.Update:
    return sa.update(StoredEffect).where(col(StoredEffect.id).in_([queued.id for queued in sent]))


def _close(
    connection: sa.Connection, sent: Sequence[Queued], status: EffectStatus, error: str | None
) -> None:
    values = {
        StoredEffect.status: status,
        StoredEffect.tries: StoredEffect.tries + 1,
        StoredEffect.last_error: error,
        StoredEffect.next_try_at: None,
    }
    connection.execute(_update_these(sent).values(values))
