"""The queries with which the reports of many jobs' ends become one notification."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from tracker.core.notifications import Kind, Notification
from tracker.core.reports import Report
from tracker.core.states import EffectStatus, State
from tracker.store import reports
from tracker.store.database import session_on
from tracker.store.live import WITH_LATEST_ATTEMPT
from tracker.store.outbox import WAITING
from tracker.store.reports import IS_NOTIFICATION
from tracker.store.tables import StoredAttempt, StoredEffect, StoredJob

_ID = col(StoredJob.id)
_IS_LIVE = col(StoredJob.ended_at).is_(None)


class End(NamedTuple):
    """A waiting report of a job's end."""

    effect_id: int
    job_id: int
    at: datetime
    """When the tracker learnt of the end."""
    is_failed: bool
    """True if the job is failed now. It may have been rerun since the report."""


def waiting_ends(connection: sa.Connection, target: str) -> dict[int, list[End]]:
    """Return a target's waiting reports of transitions by sweep, oldest first."""
    query = sa.select(
        sa.func.coalesce(StoredJob.sweep_id, _ID),
        col(StoredEffect.id),
        _ID,
        col(StoredEffect.created_at),
        col(StoredJob.state) == State.FAILED,
    ).join_from(StoredEffect, StoredJob)
    query = query.where(col(StoredEffect.target) == target, WAITING, ~IS_NOTIFICATION)
    found = defaultdict(list)
    for sweep_id, *end in connection.execute(query.order_by(col(StoredEffect.id))):
        found[sweep_id].append(End._make(end))
    return found


def last_live(
    connection: sa.Connection, target: str, sweep_id: int, up_to: int | None
) -> int | None:
    """Return the last of a sweep's live jobs that the target is told about, up to an id."""
    query = select(_ID).where(_in_sweep(sweep_id), _IS_LIVE, _is_told_to(target))
    query = query if up_to is None else query.where(up_to >= _ID)
    return connection.scalar(query.order_by(_ID.desc()).limit(1))


def has_work_left(connection: sa.Connection, target: str, sweep_id: int) -> bool:
    """Return whether a live job of the sweep lacks more than its verdict."""
    query = select(_ID).select_from(WITH_LATEST_ATTEMPT)
    query = query.where(
        _in_sweep(sweep_id),
        _IS_LIVE,
        _is_told_to(target),
        col(StoredAttempt.doubt_since).is_(None),
        col(StoredAttempt.verdict).is_(None),
    )
    return connection.scalar(query.limit(1)) is not None


def first_of(connection: sa.Connection, sweep_id: int) -> int:
    """Return the job that has the sweep's notifications: the first that has not been pruned."""
    query = select(_ID).where(_in_sweep(sweep_id)).order_by(_ID).limit(1)
    return connection.execute(query).scalar_one()


def members(connection: sa.Connection, target: str, sweep_id: int) -> list[reports.Subscription]:
    """Return the jobs of a sweep that have ended, or that the target will be told about."""
    return reports.select_subscriptions(
        connection, _in_sweep(sweep_id), ~_IS_LIVE | _is_told_to(target)
    )


def is_owed(connection: sa.Connection, target: str) -> bool:
    """Return whether a notification waits for the target, or a sweep that is over waits for one."""
    waiting = select(StoredEffect.id).where(StoredEffect.target == target, WAITING, IS_NOTIFICATION)
    return connection.scalar(waiting.limit(1)) is not None or any(
        last_live(connection, target, sweep_id, None) is None
        for sweep_id in waiting_ends(connection, target)
    )


def awaits_a_digest() -> sa.ColumnElement[bool]:
    """Match the jobs that a digest has yet to count, because their sweep was not over."""
    other = aliased(StoredJob, name="notifying")
    sweeps = select(other.sweep_id).where(col(other.policy).contains('"notify"'))
    live = sweeps.where(col(other.ended_at).is_(None))
    just_ended = sweeps.where(col(other.id).in_(select(StoredEffect.job_id).where(WAITING)))
    return sa.func.coalesce(StoredJob.sweep_id, _ID).in_(sa.union(live, just_ended))


def last_job(connection: sa.Connection) -> int | None:
    return connection.scalar(select(sa.func.max(_ID)))


def queue(
    connection: sa.Connection,
    target: str,
    job_id: int,
    kind: Kind,
    notification: Notification,
    now: datetime,
) -> None:
    """Put a notification in the outbox, among the effects of a job.

    If it has a key, that becomes the job's memo, and a warning that still waits is out of date.
    """
    if notification.key:
        outdated = _waiting_for(target, job_id).where(col(StoredEffect.kind) == "warning")
        connection.execute(outdated.values(_closed_as(EffectStatus.SUPERSEDED)))
        reports.set_memo(connection, target, job_id, notification.key)
    with session_on(connection) as session:
        job = session.get_one(StoredJob, job_id)
        report = Report(
            event=kind, from_state=job.state, state=job.state, at=now, notification=notification
        )
        session.add(
            StoredEffect(
                job_id=job_id,
                attempt=job.attempt,
                target=target,
                kind=kind,
                status=EffectStatus.WAITING,
                tries=0,
                last_error=None,
                failing_since=None,
                created_at=now,
                next_try_at=now,
                report=report,
            )
        )


def redo_deliveries(connection: sa.Connection, sent: Sequence[tuple[int, str, str]]) -> None:
    """Tell a restored database the job, the target and the key of each that was delivered."""
    for job_id, target, key in sent:
        if connection.scalar(select(_ID).where(StoredJob.id == job_id)):
            up_to_it = _waiting_for(target, job_id).where(col(StoredEffect.kind) != "stuck")
            connection.execute(up_to_it.values(_closed_as(EffectStatus.DONE)))
            reports.set_memo(connection, target, job_id, key)


def _in_sweep(sweep_id: int) -> sa.ColumnElement[bool]:
    # The bound on the id lets a search in order of id start at the sweep.
    return (col(StoredJob.sweep_id) == sweep_id) & (sweep_id <= _ID)


def _is_told_to(target: str) -> sa.ColumnElement[bool]:
    # `LIKE` would ignore case on SQLite.
    text = sa.type_coerce(StoredJob.targets, sa.String)
    return sa.func.replace(text, f'"{target}"', "") != text


def _waiting_for(target: str, job_id: int) -> sa.Update:
    # The empty string makes SQLite search by the job, and not through the target's whole backlog.
    has_target = col(StoredEffect.target) + "" == target
    return sa.update(StoredEffect).where(
        col(StoredEffect.job_id) == job_id, has_target, WAITING, IS_NOTIFICATION
    )


def _closed_as(status: EffectStatus) -> dict[str, object]:
    return {"status": status, "next_try_at": None}
