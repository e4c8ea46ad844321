"""Finds which of our jobs a scheduler's job is, by its native id or by its token."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.identity import ANYONE
from tracker.core.job import TokenOwner
from tracker.core.records import SchedulerRecord
from tracker.core.states import Outcome, State
from tracker.store.live import WITH_LATEST_ATTEMPT
from tracker.store.tables import (
    StoredAttempt,
    StoredJob,
)

_MAX_TIME_ZONE_ERROR = timedelta(hours=26)
_ATTEMPTS = (
    sa.select(
        col(StoredAttempt.job_id),
        col(StoredAttempt.native_id),
        col(StoredAttempt.token),
        col(StoredAttempt.realm),
        col(StoredAttempt.uid),
        col(StoredAttempt.ended_at),
    )
    .join(StoredJob)
    .order_by(col(StoredJob.id))
)


def tracked(
    connection: sa.Connection, cluster: str, first_records: Sequence[SchedulerRecord]
) -> dict[str, int]:
    """Map the native ids of the jobs that are tracked already to the tracker's ids.

    `first_records` has the earliest record of each job. Native ids are reused, so a job that was
    submitted after our attempt ended is a different one.
    """
    found = {}
    for chunk in chunks(first_records):
        records = {record.native_id: record for record in chunk}
        same_id = _ATTEMPTS.where(
            col(StoredAttempt.native_id).in_(records), col(StoredJob.cluster) == cluster
        )
        for job_id, native_id, _, realm, uid, ended_at in connection.execute(same_id).all():
            record = records[str(native_id)]
            # A query's times are exact, but those of a log may be read in the wrong time zone.
            compares_log_with_query = uid == ANYONE and record.restarts is not None
            slack = _MAX_TIME_ZONE_ERROR if compares_log_with_query else timedelta(0)
            reused = ended_at and record.queued_at and record.queued_at > ended_at + slack
            same_owner = uid == record.uid or ANYONE in (uid, record.uid)
            if same_owner and realm == record.realm and not reused:
                found[record.native_id] = job_id
        # A token finds even a submission whose native id is not stored yet.
        tokens = {record.token: native_id for native_id, record in records.items() if record.token}
        for row in connection.execute(_ATTEMPTS.where(col(StoredAttempt.token).in_(tokens))):
            # With another id, it is a job that ours has submitted, and that inherited the token.
            if row.native_id in (None, tokens[row.token]):
                found[tokens[row.token]] = row.job_id
    return found


def ended_jobs(connection: sa.Connection, cluster: str, native_ids: Sequence[str]) -> list[int]:
    """Return the ended jobs whose latest attempts had these ids, unless a source observes them."""
    query = select(StoredJob.id).select_from(WITH_LATEST_ATTEMPT)
    # With a plain comparison, SQLite would scan all of the cluster's ended jobs.
    is_on_cluster = col(StoredJob.cluster) + "" == cluster
    query = query.where(is_on_cluster, col(StoredJob.ended_at).is_not(None))
    query = query.where(~col(StoredJob.followed))
    return [
        id_
        for chunk in chunks(native_ids)
        for id_ in connection.scalars(query.where(col(StoredAttempt.native_id).in_(chunk)))
    ]


def followed(connection: sa.Connection, source: str, ids: Sequence[int]) -> dict[int, str]:
    """Return the owner of each of these jobs that the source observes."""
    query = select(StoredJob.id, StoredJob.owner)
    query = query.where(StoredJob.source == source, col(StoredJob.followed))
    return {
        id_: owner
        for chunk in chunks(ids)
        for id_, owner in connection.execute(query.where(col(StoredJob.id).in_(chunk)))
    }


def rename(connection: sa.Connection, names: Mapping[int, tuple[str, str]]) -> None:
    """Set the owner and the name of jobs for which they were not known at first."""
    if rows := [{"job": id_, "owner": owner, "name": name} for id_, (owner, name) in names.items()]:
        statement = sa.update(StoredJob).where(col(StoredJob.id) == sa.bindparam("job"))
        connection.execute(statement, rows)


def token_owners(connection: sa.Connection, tokens: Sequence[str]) -> dict[str, TokenOwner]:
    """Return the attempt for each of these tokens that is ours."""
    outcome = col(StoredAttempt.outcome)
    is_replaced = outcome.is_not(None) & (
        col(StoredAttempt.native_id).is_(None)
        | (outcome == Outcome.ABANDONED)
        | (col(StoredAttempt.number) < StoredJob.attempt)
        | (col(StoredJob.state) == State.PENDING)
    )
    query = sa.select(
        col(StoredAttempt.token),
        col(StoredAttempt.job_id),
        col(StoredAttempt.native_id),
        col(StoredAttempt.started_at),
        outcome.is_(None),
        outcome.is_not_distinct_from(Outcome.CANCELLED),
        is_replaced,
    ).join(StoredJob)
    return {
        token: TokenOwner._make(values)
        for chunk in chunks(tokens)
        for token, *values in connection.execute(query.where(col(StoredAttempt.token).in_(chunk)))
    }


def watched_tokens(connection: sa.Connection, cluster: str, now: datetime) -> dict[str, str]:
    """Return the tokens of abandoned submissions that may still reach a queue, with its realm."""
    query = (
        select(StoredAttempt.token, StoredAttempt.realm)
        .join(StoredJob)
        .where(col(StoredAttempt.watch_until) > now, StoredJob.cluster == cluster)
    )
    return dict(connection.execute(query).all())


def stop_watching(connection: sa.Connection, tokens: Sequence[str]) -> None:
    """Stop expecting these submissions, because they have arrived and have been cancelled."""
    statement = sa.update(StoredAttempt).values({StoredAttempt.watch_until: None})
    for chunk in chunks(tokens):
        connection.execute(statement.where(col(StoredAttempt.token).in_(chunk)))
