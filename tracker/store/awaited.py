"""Finds the jobs of a cluster whose end something waits for.

Each kind of waiting is looked up by an index of its own. So if nothing waits, no live job is read.
"""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.states import Stage, State
from tracker.store import waits
from tracker.store.live import WITH_LATEST_ATTEMPT, live_on, polled_on
from tracker.store.poll_targets import DIGEST, PollTarget
from tracker.store.tables import StoredAttempt, StoredDependency, StoredJob

_ID, _STAGE, _GROUP = col(StoredJob.id), col(StoredJob.stage), col(StoredJob.group_name)
_IDS = sa.select(_ID).correlate(None)
_WAITING = _IDS.where(_STAGE == Stage.WAITING)
_NEEDED = sa.select(col(StoredDependency.on_job_id)).where(
    col(StoredDependency.job_id).in_(_WAITING)
)


class Interests(NamedTuple):
    """What the settings and the worker know about who may wait for a cluster's jobs."""

    has_max_active: bool
    limited_groups: Collection[str]
    sources: Collection[str]
    """The sources that wait for the end of each of their jobs."""
    job_ids: Collection[int]


class AwaitedJob(NamedTuple):
    """A job that the scheduler has, and whose end something waits for."""

    id: int
    version: int
    attempt: int
    digest: int
    realm: str
    uid: str | None
    native_id: str
    token: str
    state: State
    has_wish: bool
    submitted_at: datetime | None
    changed_at: datetime

    @property
    def target(self) -> PollTarget:
        return PollTarget._make(self[: len(PollTarget._fields)])


_SELECT = (
    sa.select(
        _ID,
        col(StoredJob.version),
        col(StoredJob.attempt),
        DIGEST,
        col(StoredAttempt.realm),
        col(StoredAttempt.uid),
        col(StoredAttempt.native_id),
        col(StoredAttempt.token),
        col(StoredJob.state),
        col(StoredJob.wish).is_not(None),
        col(StoredAttempt.submitted_at),
        col(StoredJob.changed_at),
    )
    .select_from(WITH_LATEST_ATTEMPT)
    .where(col(StoredAttempt.native_id).is_not(None))
    .order_by(col(StoredJob.state) != State.SUBMITTED, col(StoredJob.changed_at).desc())
)


def find(
    connection: sa.Connection, cluster: str, interests: Interests, limit: int
) -> list[AwaitedJob]:
    """Return up to `limit` awaited jobs. Queued ones come first, and then the youngest."""
    pending = _IDS.where(live_on(cluster), col(StoredJob.state) == State.PENDING)
    admitted = pending.where(_STAGE.is_(None) | (_STAGE == Stage.ACTIVE))
    is_awaited = is_polled = polled_on(cluster)
    if not (interests.has_max_active and _any(connection, admitted)):
        if not (kinds := list(_awaited_ids(connection, cluster, interests, admitted))):
            return []
        # Without the CASE, SQLite would go through all the cluster's live jobs.
        is_awaited = _ID.in_(sa.union_all(*kinds)) & (sa.case((is_polled, 1), else_=0) == 1)
    return list(map(AwaitedJob._make, connection.execute(_SELECT.where(is_awaited).limit(limit))))


def _awaited_ids(
    connection: sa.Connection, cluster: str, interests: Interests, admitted: sa.Select[int]
) -> Iterator[sa.Select[int]]:
    """Yield a query for each kind of waiting that is going on."""
    for first, last in waits.job_ranges(connection):
        yield _IDS.where(_ID.between(first, last))
    if interests.job_ids:
        yield _IDS.where(_ID.in_(interests.job_ids))
    if interests.sources:
        yield _IDS.where(live_on(cluster), col(StoredJob.source).in_(interests.sources))
    if _any(connection, _WAITING):
        yield _NEEDED
    if interests.limited_groups:
        wants_a_slot = _STAGE.in_([Stage.WAITING, Stage.DIRTY])
        groups = select(_GROUP).where(wants_a_slot, _GROUP.in_(interests.limited_groups))
        if wanted := connection.scalars(groups.distinct()).all():
            yield _IDS.where(_STAGE == Stage.ACTIVE, _GROUP.in_(wanted))
    throttled = admitted.where(col(StoredJob.array_limit).is_not(None))
    if _any(connection, throttled):
        array_id = col(StoredJob.array_id)
        yield _IDS.where(array_id.in_(throttled.with_only_columns(array_id)))


def _any(connection: sa.Connection, query: sa.Select[int]) -> bool:
    return connection.scalar(query.limit(1)) is not None
