"""Jobs on their way in: storing new ones, and choosing which to submit next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from tracker.core.errors import InputError
from tracker.core.spec import Spec
from tracker.core.states import State
from tracker.core.tracked import Wish
from tracker.store import clusters, jobs
from tracker.store.database import Database, chunks, take_turn
from tracker.store.tables import ATTEMPTS, JOBS


@dataclass(frozen=True, slots=True, kw_only=True)
class NewJob:
    where: str
    """How a message should refer to it, such as `jobs.jsonl, line 3`."""
    key: str | None
    cluster: str
    owner: str
    labels: Mapping[str, str]
    spec: Spec
    fingerprint: str
    lane: str
    wish: Wish | None


class Added(NamedTuple):
    ids: list[int]
    """One for each job. For a key that was known, it is that of its first job."""
    created: int


def add(database: Database, source: str, new: Sequence[NewJob], now: datetime) -> Added:
    """All or nothing."""
    with database.write() as connection:
        take_turn(connection)
        ids, fingerprints = _known_keys(connection, source, [job.key for job in new if job.key])
        unknown = []
        for job in new:
            if job.key is None or job.key not in fingerprints:
                unknown.append(job)
            if job.key and fingerprints.setdefault(job.key, job.fingerprint) != job.fingerprint:
                other = f"job {ids[job.key]}" if job.key in ids else "an earlier row"
                message = f"the key {job.key!r} belongs to {other}, which is a different job"
                raise InputError(f"{job.where}: {message}" if job.where else message)

        # We have the turn, so every id past this one is ours. Old SQLite has no RETURNING.
        last = connection.scalar(sa.select(sa.func.max(JOBS.c.id))) or 0
        for chunk in chunks(unknown):
            connection.execute(JOBS.insert(), [_row(job, source, now) for job in chunk])
        added = sa.select(JOBS.c.id, JOBS.c.key).where(JOBS.c.id > last).order_by(JOBS.c.id)
        rows = connection.execute(added).all()
        clusters.nudge(connection, (job.cluster for job in unknown))
    ids.update((key, id_) for id_, key in rows if key)
    keyless = (id_ for id_, key in rows if not key)
    return Added([ids[job.key] if job.key else next(keyless) for job in new], len(rows))


def ready(
    connection: sa.Connection, cluster: str, now: datetime, limit: int
) -> dict[int, tuple[Spec, str]]:
    """The oldest pending jobs that are not waiting out a refusal, each with its spec and lane."""
    # An attempt that is still open was turned away; one that was abandoned blocks nobody else.
    refused = (
        sa.select(JOBS.c.lane)
        .select_from(jobs.WITH_LATEST_ATTEMPT)
        .where(JOBS.c.cluster == cluster, JOBS.c.not_before > now, ATTEMPTS.c.outcome.is_(None))
        .correlate(None)
    )
    query = (
        sa.select(JOBS.c.id, JOBS.c.spec, JOBS.c.lane)
        .select_from(jobs.WITH_LATEST_ATTEMPT)
        .where(jobs.live_on(cluster), JOBS.c.state == State.PENDING)
        .where(ATTEMPTS.c.in_flight.is_not(True), JOBS.c.lane.not_in(refused))
        .where(JOBS.c.not_before.is_(None) | (JOBS.c.not_before <= now))
        .order_by(JOBS.c.id)
        .limit(limit)
    )
    return {id_: (Spec.from_json(spec), lane) for id_, spec, lane in connection.execute(query)}


def next_retry(connection: sa.Connection, cluster: str, after: datetime) -> datetime | None:
    deferred = (JOBS.c.cluster == cluster) & (JOBS.c.not_before > after)
    soonest: datetime | None = connection.scalar(
        sa.select(sa.func.min(JOBS.c.not_before)).where(deferred)
    )
    return soonest


def refusal_ahead(connection: sa.Connection, job_id: int) -> tuple[int, str] | None:
    """The deferred job that this one waits behind, and what the scheduler said to it."""
    this, other = JOBS.alias(), JOBS.alias()
    query = (
        sa.select(other.c.id, other.c.detail)
        .join(this, (this.c.cluster == other.c.cluster) & (this.c.lane == other.c.lane))
        .where(this.c.id == job_id, other.c.not_before.is_not(None), other.c.detail.is_not(None))
    )
    row = connection.execute(query.order_by(other.c.id).limit(1)).first()
    return (row.id, row.detail) if row else None


def spec_of(connection: sa.Connection, job_id: int) -> Spec:
    return Spec.from_json(
        connection.execute(sa.select(JOBS.c.spec).filter_by(id=job_id)).scalar_one()
    )


def _known_keys(
    connection: sa.Connection, source: str, keys: Sequence[str]
) -> tuple[dict[str, int], dict[str, str]]:
    query = sa.select(JOBS.c.key, JOBS.c.id, JOBS.c.fingerprint).filter_by(source=source)
    rows = [
        row
        for chunk in chunks(keys)
        for row in connection.execute(query.where(JOBS.c.key.in_(chunk)))
    ]
    return {row.key: row.id for row in rows}, {row.key: row.fingerprint for row in rows}


def _row(job: NewJob, source: str, now: datetime) -> dict[str, Any]:
    return {
        "version": 1,
        "source": source,
        "key": job.key,
        "name": job.spec.name,
        "cluster": job.cluster,
        "owner": job.owner,
        "labels": dict(job.labels),
        "spec": job.spec.to_json(),
        "fingerprint": job.fingerprint,
        "lane": job.lane,
        "state": State.PENDING,
        "attempt": 0,
        "deferrals": 0,
        "created_at": now,
        "changed_at": now,
        **jobs.wish_columns(job.wish),
    }
