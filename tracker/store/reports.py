"""The reports in the outbox, which are delivered in order for each job and reporter."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import UTCDateTime, col, select

from tracker.core.chunks import chunks
from tracker.core.job import Targets
from tracker.core.notifications import KINDS
from tracker.core.reports import Ending, Report
from tracker.core.states import EffectStatus, Outcome, State
from tracker.store import journal, outbox
from tracker.store.database import session_on
from tracker.store.live import WITH_LATEST_ATTEMPT, live_on
from tracker.store.outbox import DEAD, IS_REPORT, WAITING, Backlog
from tracker.store.tables import (
    StoredAttempt,
    StoredEffect,
    StoredJob,
    StoredMemo,
)

IS_NOTIFICATION = col(StoredEffect.kind).in_(KINDS)


class Queued(NamedTuple):
    """A report that waits in the outbox."""

    id: int
    job_id: int
    tries: int
    created_at: datetime
    failing_since: datetime | None
    report: Report


class GivenUp(NamedTuple):
    """The dead reports of one job to one reporter."""

    target: str
    events: Sequence[str]
    error: str | None
    is_overtaken: bool
    """True if a later report has been delivered, so that these could only arrive out of order."""

    @property
    def reporter(self) -> str:
        return self.target.partition(":")[2]

    @property
    def description(self) -> str:
        """Return words such as `report to chat (submit, start)`."""
        return f"report to {self.reporter} ({', '.join(self.events)})"


class Subscription(NamedTuple):
    """The reporters that are told about a job, with the facts by which they choose their jobs."""

    job_id: int
    cluster: str
    source: str
    group_name: str | None
    labels: Mapping[str, str]
    policy: str | None
    targets: Targets | None


class Due(NamedTuple):
    """A choice of the reports that are due for a target."""

    target: str
    now: datetime
    notifications: bool
    """True to choose its notifications, and False to choose its reports of transitions."""

    @property
    def condition(self) -> sa.ColumnElement[bool]:
        return sa.and_(
            col(StoredEffect.target) == self.target,
            WAITING,
            col(StoredEffect.next_try_at) <= self.now,
            IS_NOTIFICATION if self.notifications else ~IS_NOTIFICATION,
        )


def oldest(connection: sa.Connection, due: Due, limit: int) -> list[Queued]:
    """Return the oldest reports that are due, except those behind an earlier one that is not."""
    return list(map(Queued._make, connection.execute(_select_due(due).limit(limit))))


def least_tried(connection: sa.Connection, due: Due, jobs: int) -> list[Queued]:
    """Return the due reports of the jobs whose next report has failed least, and is the newest.

    The jobs come in that order, and the reports of each job in their own.
    """
    earlier = aliased(StoredEffect, name="earlier")
    is_behind_another = sa.exists().where(
        _same_job_and_target(earlier),
        col(earlier.id) < StoredEffect.id,
        col(earlier.next_try_at).is_not(None),
    )
    query = select(StoredEffect.job_id).where(due.condition, ~is_behind_another)
    query = query.order_by(col(StoredEffect.tries), col(StoredEffect.id).desc()).limit(jobs)
    ranks = {job_id: rank for rank, job_id in enumerate(connection.scalars(query))}
    rows = connection.execute(_select_due(due).where(col(StoredEffect.job_id).in_(ranks)))
    return sorted(map(Queued._make, rows), key=lambda queued: ranks[queued.job_id])


def memo(connection: sa.Connection, target: str, job_id: int) -> str | None:
    """Return what a reporter asked to have remembered about a job."""
    with session_on(connection) as session:
        row = session.get(StoredMemo, {"job_id": job_id, "target": target})
        return row.text if row else None


def delivered(
    connection: sa.Connection, target: str, sent: Sequence[Queued], memo: str | None
) -> None:
    """Mark one job's reports as done, and store the reporter's new memo if it gave one."""
    _close(connection, sent, EffectStatus.DONE, None)
    if memo is not None:
        set_memo(connection, target, sent[0].job_id, memo)
    if (notification := sent[-1].report.notification) and notification.key:
        # A restored database redoes the jobs' ends, which must not tell the person again.
        journal.record(connection, "notified", [(sent[0].job_id, target, notification.key)])


def set_memo(connection: sa.Connection, target: str, job_id: int, text: str) -> None:
    with session_on(connection) as session:
        session.merge(StoredMemo(job_id=job_id, target=target, text=text))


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


def dead(connection: sa.Connection, only_job: int | None = None) -> dict[int, list[GivenUp]]:
    """Return the dead reports by job, each group with its last error."""
    query = sa.select(
        col(StoredEffect.job_id),
        col(StoredEffect.target),
        _is_overtaken(),
        col(StoredEffect.kind),
        col(StoredEffect.last_error),
    ).where(DEAD, IS_REPORT)
    if only_job is not None:
        query = query.where(col(StoredEffect.job_id) == only_job)
    query = query.order_by(col(StoredEffect.job_id), col(StoredEffect.target), col(StoredEffect.id))
    found: dict[int, list[GivenUp]] = defaultdict(list)
    for (job_id, target, is_overtaken), group in groupby(
        connection.execute(query), lambda r: r[:3]
    ):
        rows = list(group)
        events = list(dict.fromkeys(row.kind for row in rows))
        found[job_id].append(GivenUp(target, events, rows[-1].last_error, bool(is_overtaken)))
    return found


def targets_of_the_dead(connection: sa.Connection) -> set[str]:
    """Return the targets that have a dead report."""
    return set(connection.scalars(select(StoredEffect.target).where(DEAD, IS_REPORT).distinct()))


def revive(connection: sa.Connection, job_ids: Sequence[int], now: datetime) -> None:
    """Make the dead reports of these jobs wait again, as if they were new.

    Those that a later report has overtaken are superseded instead.
    """
    as_new = {
        StoredEffect.status: EffectStatus.WAITING,
        StoredEffect.tries: 0,
        StoredEffect.next_try_at: now,
        StoredEffect.failing_since: None,
    }
    superseded = {StoredEffect.status: EffectStatus.SUPERSEDED}
    for chunk in chunks(job_ids):
        these = sa.update(StoredEffect).where(col(StoredEffect.job_id).in_(chunk), DEAD, IS_REPORT)
        connection.execute(these.where(_is_overtaken()).values(superseded))
        connection.execute(these.values(as_new))


def backlogs(connection: sa.Connection) -> dict[str, Backlog]:
    """Return the backlog of each reporter that has one, by target."""
    return outbox.backlogs(connection, IS_REPORT)


def subscriptions(connection: sa.Connection, clusters: Collection[str]) -> list[Subscription]:
    """Return the subscription of each live job on these clusters."""
    is_live = col(StoredJob.ended_at).is_(None)
    return select_subscriptions(connection, col(StoredJob.cluster).in_(clusters), is_live)


def subscriptions_of(connection: sa.Connection, ids: Sequence[int]) -> list[Subscription]:
    found = (select_subscriptions(connection, col(StoredJob.id).in_(some)) for some in chunks(ids))
    return [job for some in found for job in some]


def select_subscriptions(
    connection: sa.Connection, *conditions: sa.ColumnElement[bool]
) -> list[Subscription]:
    query = sa.select(
        col(StoredJob.id),
        col(StoredJob.cluster),
        col(StoredJob.source),
        col(StoredJob.group_name),
        col(StoredJob.labels),
        col(StoredJob.policy),
        col(StoredJob.targets),
    )
    return [Subscription(*row) for row in connection.execute(query.where(*conditions))]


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


def running(connection: sa.Connection, cluster: str) -> set[str]:
    """Return the native ids of a cluster's jobs that are in a run, which may be suspended."""
    query = select(StoredAttempt.native_id).select_from(WITH_LATEST_ATTEMPT)
    query = query.where(live_on(cluster), col(StoredJob.started_at).is_not(None))
    return {native_id for native_id in connection.scalars(query) if native_id}


def _select_due(due: Due) -> sa.Select[*tuple[Any, ...]]:
    """Select the fields of `Queued` for the reports that may be sent now, oldest first."""
    earlier = aliased(StoredEffect, name="earlier")
    is_blocked = sa.exists().where(
        _same_job_and_target(earlier),
        col(earlier.id) < StoredEffect.id,
        col(earlier.next_try_at) > due.now,
    )
    query = sa.select(
        col(StoredEffect.id),
        col(StoredEffect.job_id),
        col(StoredEffect.tries),
        col(StoredEffect.created_at),
        col(StoredEffect.failing_since),
        col(StoredEffect.report),
    )
    return query.where(due.condition, ~is_blocked).order_by(col(StoredEffect.id))


def _is_overtaken() -> sa.Exists:
    later = aliased(StoredEffect, name="later")
    return sa.exists().where(
        _same_job_and_target(later),
        col(later.id) > StoredEffect.id,
        col(later.status) == EffectStatus.DONE,
        col(later.kind) != "stuck",  # That may be the news that this very report is dead.
    )


def _same_job_and_target(other: type[StoredEffect]) -> sa.ColumnElement[bool]:
    # The empty string makes SQLite search by the job, and not through the target's whole backlog.
    has_same_target = col(other.target) + "" == StoredEffect.target
    return (col(other.job_id) == StoredEffect.job_id) & has_same_target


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
