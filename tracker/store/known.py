"""What a database knows of the past, for comparing it with the files in the state folder."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.states import EffectStatus, State
from tracker.store import outbox
from tracker.store.tables import StoredAttempt, StoredEffect, StoredHistoryEntry, StoredJob


class HookEffect(NamedTuple):
    id: int
    kind: str
    attempt: int
    status: EffectStatus
    tries: int
    created_at: datetime


def newest_creation(connection: sa.Connection) -> datetime | None:
    """Return when the job with the highest id was stored."""
    query = select(StoredJob.created_at).order_by(col(StoredJob.id).desc())
    return connection.scalar(query.limit(1))


def last_change(connection: sa.Connection) -> datetime | None:
    """Return when a job was last stored, or made a transition."""
    query = select(StoredHistoryEntry.recorded_at).order_by(col(StoredHistoryEntry.id).desc())
    times = (newest_creation(connection), connection.scalar(query.limit(1)))
    return max(filter(None, times), default=None)


def may_run_again(connection: sa.Connection) -> dict[int, datetime]:
    """Return when each job was stored that has not finished, or that still has a hook to run."""
    is_open = (col(StoredJob.state) != State.FINISHED) | col(StoredJob.stage).is_not(None)
    query = select(StoredJob.id, StoredJob.created_at).where(is_open, ~col(StoredJob.followed))
    return dict(connection.execute(query).all())


def tokens(connection: sa.Connection, job_ids: Sequence[int]) -> set[str]:
    """Return the tokens of all the attempts of these jobs."""
    query = select(StoredAttempt.token)
    return {
        token
        for chunk in chunks(job_ids)
        for token in connection.scalars(query.where(col(StoredAttempt.job_id).in_(chunk)))
    }


def hooks(connection: sa.Connection, job_ids: Sequence[int]) -> defaultdict[int, list[HookEffect]]:
    """Return the prepare and cleanup effects of each of these jobs."""
    columns = (getattr(StoredEffect, name) for name in ("job_id", *HookEffect._fields))
    query = sa.select(*columns).where(col(StoredEffect.target) == outbox.HOOKS)
    found = defaultdict(list)
    for chunk in chunks(job_ids):
        for job_id, *values in connection.execute(query.where(col(StoredEffect.job_id).in_(chunk))):
            found[job_id].append(HookEffect._make(values))
    return found
