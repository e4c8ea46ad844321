"""Which of a scheduler's jobs are tracked already."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.identity import ANYONE
from tracker.core.records import SchedulerRecord
from tracker.core.states import Outcome, State
from tracker.store.tables import ATTEMPTS, JOBS

_WRONG_ZONE = timedelta(hours=26)
_ATTEMPTS = (
    sa.select(*ATTEMPTS.c["job_id", "native_id", "token", "realm", "uid", "ended_at"])
    .join(JOBS)
    .order_by(JOBS.c.id)
)


def tracked(
    connection: sa.Connection, cluster: str, firsts: Sequence[SchedulerRecord]
) -> dict[str, int]:
    """Their jobs' ids, by native id. An id is someone else's once its attempt has ended.

    `firsts` has the earliest record of each.
    """
    found = {}
    for chunk in chunks(firsts):
        records = {record.native_id: record for record in chunk}
        same_id = ATTEMPTS.c.native_id.in_(records) & (JOBS.c.cluster == cluster)
        for job_id, native_id, _, realm, uid, ended_at in connection.execute(
            _ATTEMPTS.where(same_id)
        ).all():
            record = records[native_id]
            # A log's times are only as good as its time zone, where a query's are exact.
            slack = _WRONG_ZONE if uid == ANYONE and record.restarts is not None else timedelta(0)
            reused = ended_at and record.queued_at and record.queued_at > ended_at + slack
            same_owner = uid == record.uid or ANYONE in (uid, record.uid)
            if same_owner and realm == record.realm and not reused:
                found[native_id] = job_id
        # A token finds even a submission whose id is not recorded yet.
        tokens = {record.token: native_id for native_id, record in records.items() if record.token}
        for row in connection.execute(_ATTEMPTS.where(ATTEMPTS.c.token.in_(tokens))):
            found[tokens[row.token]] = row.job_id
    return found


def followed(connection: sa.Connection, source: str, ids: Sequence[int]) -> dict[int, str]:
    """Of these jobs, those that the source reports on, each with its owner."""
    query = sa.select(JOBS.c.id, JOBS.c.owner).filter_by(source=source, followed=True)
    return {
        id_: owner
        for chunk in chunks(ids)
        for id_, owner in connection.execute(query.where(JOBS.c.id.in_(chunk)))
    }


def rename(connection: sa.Connection, names: Mapping[int, tuple[str, str]]) -> None:
    """Gives jobs their owner and their name, where those became known late."""
    if rows := [{"job": id_, "owner": owner, "name": name} for id_, (owner, name) in names.items()]:
        connection.execute(JOBS.update().where(JOBS.c.id == sa.bindparam("job")), rows)


def forbidden(connection: sa.Connection, tokens: Sequence[str]) -> dict[str, int]:
    """Of these tokens, those that no live job may carry, each with its job's id.

    A job that ran to its end is left out: if it is in the queue again, a person requeued it.
    """
    query = (
        sa.select(ATTEMPTS.c.token, ATTEMPTS.c.job_id)
        .join(JOBS)
        .where(
            ATTEMPTS.c.outcome.is_not(None),
            ATTEMPTS.c.native_id.is_(None)
            | (ATTEMPTS.c.outcome == Outcome.CANCELLED)
            | (ATTEMPTS.c.number < JOBS.c.attempt)
            | (JOBS.c.state == State.PENDING),
        )
    )
    return {
        token: job_id
        for chunk in chunks(tokens)
        for token, job_id in connection.execute(query.where(ATTEMPTS.c.token.in_(chunk)))
    }


def realms(connection: sa.Connection, cluster: str, now: datetime) -> dict[str, str]:
    """The tokens of submissions that may yet land, each with where it would."""
    query = (
        sa.select(ATTEMPTS.c.token, ATTEMPTS.c.realm)
        .join(JOBS)
        .where(ATTEMPTS.c.watch_until > now, JOBS.c.cluster == cluster)
    )
    return dict(connection.execute(query).all())


def end(connection: sa.Connection, tokens: Sequence[str]) -> None:
    """They did land, and have been cancelled."""
    for chunk in chunks(tokens):
        update = ATTEMPTS.update().where(ATTEMPTS.c.token.in_(chunk))
        connection.execute(update.values(watch_until=None))
