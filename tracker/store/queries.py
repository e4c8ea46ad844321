"""The queries behind what users ask about jobs.

Whole rows are read through the public views, so that commands and users' own SQL always agree.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from tracker.core.chunks import BATCH, chunks
from tracker.core.errors import JobNotFoundError
from tracker.core.public import AttemptRow, EffectRow, Job, Transition
from tracker.core.request import JobFilter
from tracker.core.states import Reason, Stage, State
from tracker.store import filters, pauses
from tracker.store.database import Database
from tracker.store.live import IS_VISIBLE, live_on
from tracker.store.references import MAX_ID
from tracker.store.tables import (
    ATTEMPTS,
    HISTORY,
    JOBS,
    OUTBOX,
    StoredHistoryEntry,
    StoredJob,
)


def view(name: str, row: type, *tables: sa.Table) -> sa.TableClause:
    """Describe a view whose columns are the fields of the dataclass `row`.

    A column takes its type from the first of the tables that has a column of the same name.
    """
    types = {column.name: column.type for table in reversed(tables) for column in table.columns}
    return sa.table(name, *(sa.column(f.name, types.get(f.name, sa.Double())) for f in fields(row)))


_JOBS = view("jobs", Job, JOBS, ATTEMPTS)
_HISTORY = view("history", Transition, HISTORY)
_ATTEMPTS = view("attempts", AttemptRow, ATTEMPTS, JOBS)
_EFFECTS = view("effects", EffectRow, OUTBOX)
_ViewedJob = aliased(StoredJob, _JOBS, adapt_on_names=True)
"""The `jobs` view, addressed through those columns of the model that it shares."""
_ORDERED_PARAMETERS = (
    select(sa.func.coalesce(StoredJob.parameters, sa.text("'{}'")))
    .where(StoredJob.id == _ViewedJob.id)
    .label("parameters")
)
"""The parameters are read from the table, because the view's `jsonb` has lost their order."""
_SELECT_JOBS = sa.select(*(_ORDERED_PARAMETERS if c.name == "parameters" else c for c in _JOBS.c))


def get(connection: sa.Connection, ids: Sequence[int]) -> list[Job]:
    """Return these jobs in the order given. Raise `JobNotFoundError` if one does not exist."""
    found = {
        row.id: Job(**row._mapping)
        for chunk in chunks([id_ for id_ in ids if id_ <= MAX_ID])
        for row in connection.execute(_SELECT_JOBS.where(col(_ViewedJob.id).in_(chunk)))
    }
    if missing := [id_ for id_ in ids if id_ not in found]:
        raise JobNotFoundError(f"there is no job {missing[0]}")
    return [found[id_] for id_ in ids]


def with_its_tasks(connection: sa.Connection, job_id: int) -> list[Job]:
    """Return all the tasks of the array that has this id, or else the one job that has it."""
    return get(connection, task_ids(connection, job_id) or [job_id])


def task_ids(connection: sa.Connection, array_id: int) -> Sequence[int]:
    """Return the ids of an array's tasks, in order."""
    tasks = select(StoredJob.id).where(StoredJob.array_id == array_id).order_by(col(StoredJob.id))
    return connection.scalars(tasks).all()


def find(connection: sa.Connection, wanted: JobFilter) -> list[Job]:
    """Return the jobs that match, oldest first. With a limit, only the latest are returned."""
    newest_first = _SELECT_JOBS.order_by(col(_ViewedJob.id).desc()).limit(wanted.limit)
    tries = (
        filters.widening(connection, _ViewedJob, wanted)
        if wanted.limit
        else [list(filters.on(connection, _ViewedJob, wanted))]
    )
    for conditions in tries:
        if len(rows := connection.execute(newest_first.where(*conditions)).all()) == wanted.limit:
            break
    return [Job(**row._mapping) for row in reversed(rows)]


def stream(database: Database, wanted: JobFilter) -> Iterator[Job]:
    """Yield what `find` returns, a batch at a time. A transaction is open until the last job."""
    with database.read() as connection:
        if wanted.limit and wanted.limit <= BATCH:
            yield from find(connection, wanted)
            return
        query, id_ = matching(connection, wanted), col(_ViewedJob.id)
        if wanted.limit:
            newest_first = query.with_only_columns(id_).order_by(id_.desc())
            query = query.where(
                id_ > (connection.scalar(newest_first.offset(wanted.limit).limit(1)) or 0)
            )
        ordered = query.order_by(id_).limit(wanted.limit).execution_options(yield_per=BATCH)
        yield from (Job(**row._mapping) for row in connection.execute(ordered))


def matching(connection: sa.Connection, wanted: JobFilter) -> sa.Select[Any]:
    """Build a query for all the rows of the `jobs` view that match, in no order."""
    return _SELECT_JOBS.where(*filters.on(connection, _ViewedJob, wanted))


def live_from(
    connection: sa.Connection, source: str, cluster: str, *, elsewhere: bool = False
) -> list[Job]:
    """Return a source's live jobs on a cluster, or else on all the others, in order of id."""
    its_cluster = col(_ViewedJob.cluster)
    query = _SELECT_JOBS.where(
        col(_ViewedJob.source) == source,
        its_cluster != cluster if elsewhere else its_cluster == cluster,
        col(_ViewedJob.ended_at).is_(None),
    )
    return [Job(**row._mapping) for row in connection.execute(query.order_by(col(_ViewedJob.id)))]


def recent_from(
    connection: sa.Connection, source: str, after: int, keys: Sequence[str]
) -> list[Job]:
    """Return a source's jobs that are newer than one job or have one of these keys, live or not."""
    own = _SELECT_JOBS.where(col(_ViewedJob.source) == source)
    conditions = [col(_ViewedJob.id) > after, *map(col(_ViewedJob.key).in_, chunks(keys))]
    rows = (row for condition in conditions for row in connection.execute(own.where(condition)))
    return list({row.id: Job(**row._mapping) for row in rows}.values())


def history(connection: sa.Connection, job_id: int) -> list[Transition]:
    return [Transition(**row) for row in _rows_of_job(connection, _HISTORY, job_id, "id")]


def attempts_of_history(connection: sa.Connection, job_id: int) -> dict[int, int]:
    """Return the number of the job's latest attempt at each row of its history, by the row's id."""
    query = select(StoredHistoryEntry.id, StoredHistoryEntry.attempt)
    return dict(connection.execute(query.where(StoredHistoryEntry.job_id == job_id)).all())


def attempts(connection: sa.Connection, job_id: int) -> list[AttemptRow]:
    return [AttemptRow(**row) for row in _rows_of_job(connection, _ATTEMPTS, job_id, "attempt")]


def effects(connection: sa.Connection, job_id: int) -> list[EffectRow]:
    return [EffectRow(**row) for row in _rows_of_job(connection, _EFFECTS, job_id, "id")]


def clusters_of_live(connection: sa.Connection, ids: Sequence[int]) -> set[str]:
    """Return the clusters on which any of these jobs is live."""
    query = select(StoredJob.cluster, col(StoredJob.ended_at).is_(None)).distinct()
    found = (connection.execute(query.where(col(StoredJob.id).in_(some))) for some in chunks(ids))
    return {cluster for rows in found for cluster, is_live in rows if is_live}


def live_counts(connection: sa.Connection) -> defaultdict[str, Counter[State]]:
    """Count the live jobs, by cluster and state."""
    query = (
        select(StoredJob.cluster, col(StoredJob.state), sa.func.count())
        .where(col(StoredJob.ended_at).is_(None), IS_VISIBLE)
        .group_by(col(StoredJob.cluster), col(StoredJob.state))
    )
    counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
    for cluster, state, count in connection.execute(query):
        counts[cluster][state] = count
    return counts


def can_progress(connection: sa.Connection, cluster: str, now: datetime) -> bool:
    """Return whether the cluster has a job that waits neither for a person nor for other jobs."""
    stage = col(StoredJob.stage)
    is_not_held = (
        (col(StoredJob.state) != State.HELD)
        | (col(StoredJob.reason) == Reason.SUSPENDED)
        | col(StoredJob.wish).is_not(None)
    )
    is_not_blocked = stage.is_(None) | (stage == Stage.ACTIVE) | (col(StoredJob.not_before) > now)
    is_not_paused = (col(StoredJob.state) != State.PENDING) | pauses.NOT_PAUSED
    is_at_work = stage.in_([Stage.PREPARING, Stage.UPLOADING, Stage.CLEANING])
    return any(
        connection.scalar(select(StoredJob.id).where(condition).limit(1))
        for condition in (
            live_on(cluster) & IS_VISIBLE & is_not_held & is_not_blocked & is_not_paused,
            (col(StoredJob.cluster) == cluster) & is_at_work,
        )
    )


def _rows_of_job(
    connection: sa.Connection, view: sa.TableClause, job_id: int, order: str
) -> list[dict[str, Any]]:
    query = view.select().filter_by(job_id=job_id).order_by(view.columns[order])
    return [row._asdict() for row in connection.execute(query)]
