"""Queries about the jobs that depend on those which are to run again."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.states import Reason, Stage, State
from tracker.store.live import IS_VISIBLE
from tracker.store.tables import StoredDependency, StoredJob

_STATE, _STAGE = col(StoredJob.state), col(StoredJob.stage)


def cancelled_after(connection: sa.Connection, ids: Sequence[int]) -> set[int]:
    """Return the chains of jobs that need these to succeed, and were cancelled for a dependency."""
    was_cancelled = (_STATE == State.CANCELLED) & (col(StoredJob.reason) == Reason.DEPENDENCY)
    condition = col(StoredDependency.needs_success) & was_cancelled
    found: set[int] = set()
    while new := _dependents(connection, ids, condition) - found:
        found |= new
        ids = list(new)
    return found


def gone_ahead(connection: sa.Connection, ids: Sequence[int]) -> set[int]:
    """Return the jobs that depend on these, but have been admitted or have run to their end."""
    has_left_the_gate = (_STATE != State.CANCELLED) & _STAGE.is_distinct_from(Stage.WAITING)
    return _dependents(connection, ids, has_left_the_gate)


def unmet_needs(connection: sa.Connection, ids: Sequence[int]) -> defaultdict[int, list[int]]:
    """Return, for each of these jobs, the failed and cancelled jobs that it needs to succeed."""
    query = (
        select(StoredDependency.job_id, StoredDependency.on_job_id)
        .join(StoredJob, col(StoredJob.id) == StoredDependency.on_job_id)
        .where(col(StoredDependency.needs_success), _STATE.in_([State.FAILED, State.CANCELLED]))
    )
    needs = defaultdict(list)
    for chunk in chunks(ids):
        rows = connection.execute(query.where(col(StoredDependency.job_id).in_(chunk)))
        for job_id, needed in sorted(rows):
            needs[job_id].append(needed)
    return needs


def with_native_dependency(connection: sa.Connection, *, after: int) -> list[int]:
    """Return the jobs beyond this id that may have sbatch's `--dependency` among their options."""
    has_flag = col(StoredJob.spec).contains('"--dependency=')
    query = select(StoredJob.id).where(col(StoredJob.id) > after, has_flag, IS_VISIBLE)
    return sorted(connection.scalars(query))


def _dependents(
    connection: sa.Connection, ids: Sequence[int], condition: sa.ColumnElement[bool]
) -> set[int]:
    query = select(StoredJob.id).where(condition, IS_VISIBLE)
    query = query.join(StoredDependency, col(StoredDependency.job_id) == StoredJob.id)
    on_job = col(StoredDependency.on_job_id)
    return {id_ for c in chunks(ids) for id_ in connection.scalars(query.where(on_job.in_(c)))}
