"""What users ask about jobs. Whole rows come through the public views, so the two agree."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.errors import InputError, JobNotFoundError
from tracker.core.public import AttemptRow, EffectRow, Job, Transition
from tracker.core.request import JobFilter
from tracker.core.states import Reason, Stage, State
from tracker.store import filters, jobs
from tracker.store.database import is_sqlite
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS, OUTBOX

_LARGEST_ID = 2**63 - 1


def _view(name: str, row: type, *tables: sa.Table) -> sa.TableClause:
    """A view's column has the type of its namesake in the first of the tables that has one."""
    types = {column.name: column.type for table in reversed(tables) for column in table.columns}
    return sa.table(name, *(sa.column(f.name, types.get(f.name, sa.Double())) for f in fields(row)))


_JOBS = _view("jobs", Job, JOBS, ATTEMPTS)
_HISTORY = _view("history", Transition, HISTORY)
_ATTEMPTS = _view("attempts", AttemptRow, ATTEMPTS, JOBS)
_EFFECTS = _view("effects", EffectRow, OUTBOX)


def resolve(connection: sa.Connection, reference: int | str) -> list[int]:
    """From the tracker's id or CLUSTER:NATIVE_ID. That of an array gives all of its tasks.

    If a native id was reused, it means the latest job that had it.
    """
    text = str(reference).strip()
    cluster, colon, native_id = text.partition(":")
    if text.isascii() and text.isdigit():
        return [int(text[:30])]
    if not (colon and cluster and native_id and text.isprintable()):
        raise InputError(f"{text!r} is not a job; give the tracker's id, or CLUSTER:NATIVE_ID")
    query = (
        sa.select(sa.func.max(JOBS.c.id))
        .join(ATTEMPTS)
        .where(JOBS.c.cluster == cluster)
        .group_by(ATTEMPTS.c.native_id)
    )
    beginnings = (_starting_with(connection, native_id + mark) for mark in "_.")
    for match in (ATTEMPTS.c.native_id == native_id, *beginnings):
        if found := connection.scalars(query.where(match)).all():
            return sorted(found)
    raise JobNotFoundError(f"there is no job {text}")


def get(connection: sa.Connection, ids: Sequence[int]) -> list[Job]:
    """In the order asked for."""
    found = {
        row.id: Job(**row._mapping)
        for chunk in chunks([id_ for id_ in ids if id_ <= _LARGEST_ID])
        for row in connection.execute(_JOBS.select().where(_JOBS.c.id.in_(chunk)))
    }
    if missing := [id_ for id_ in ids if id_ not in found]:
        raise JobNotFoundError(f"there is no job {missing[0]}")
    return [found[id_] for id_ in ids]


def find(connection: sa.Connection, wanted: JobFilter) -> list[Job]:
    """The latest that match, oldest first."""
    query = matching(connection, wanted).order_by(_JOBS.c.id.desc()).limit(wanted.limit)
    return [Job(**row._mapping) for row in connection.execute(query)][::-1]


def matching(connection: sa.Connection, wanted: JobFilter) -> sa.Select[Any]:
    """All such rows of the `jobs` view, in no order."""
    return _JOBS.select().where(*filters.on(connection, _JOBS, wanted))


def live_from(connection: sa.Connection, source: str, cluster: str) -> list[Job]:
    query = _JOBS.select().filter_by(source=source, cluster=cluster, ended_at=None)
    return [Job(**row._mapping) for row in connection.execute(query.order_by(_JOBS.c.id))]


def history(connection: sa.Connection, job_id: int) -> list[Transition]:
    return [Transition(**row) for row in _of_job(connection, _HISTORY, job_id, "id")]


def attempts(connection: sa.Connection, job_id: int) -> list[AttemptRow]:
    return [AttemptRow(**row) for row in _of_job(connection, _ATTEMPTS, job_id, "attempt")]


def effects(connection: sa.Connection, job_id: int) -> list[EffectRow]:
    return [EffectRow(**row) for row in _of_job(connection, _EFFECTS, job_id, "id")]


def live_counts(connection: sa.Connection) -> defaultdict[str, Counter[State]]:
    """By cluster."""
    keys = (JOBS.c.cluster, JOBS.c.state)
    query = sa.select(*keys, sa.func.count()).where(JOBS.c.ended_at.is_(None)).group_by(*keys)
    counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
    for cluster, state, count in connection.execute(query):
        counts[cluster][state] = count
    return counts


def can_progress(connection: sa.Connection, cluster: str, now: datetime) -> bool:
    """Whether the cluster has a job that waits neither for a person nor for other jobs."""
    unheld = (
        (JOBS.c.state != State.HELD)
        | (JOBS.c.reason == Reason.SUSPENDED)
        | JOBS.c.wish.is_not(None)
    )
    ungated = JOBS.c.stage.is_(None) | (JOBS.c.stage == Stage.ACTIVE) | (JOBS.c.not_before > now)
    in_a_hook = (JOBS.c.cluster == cluster) & JOBS.c.stage.in_([Stage.PREPARING, Stage.CLEANING])
    return any(
        connection.scalar(sa.select(JOBS.c.id).where(condition).limit(1))
        for condition in (jobs.live_on(cluster) & unheld & ungated, in_a_hook)
    )


def _starting_with(connection: sa.Connection, text: str) -> sa.ColumnElement[bool]:
    """SQLite uses an index only for a range, which in PostgreSQL would depend on the locale."""
    if is_sqlite(connection):
        return ATTEMPTS.c.native_id.between(text, text + chr(sys.maxunicode))
    return ATTEMPTS.c.native_id.startswith(text, autoescape=True)


def _of_job(
    connection: sa.Connection, view: sa.TableClause, job_id: int, order: str
) -> list[dict[str, Any]]:
    query = view.select().where(view.c.job_id == job_id).order_by(view.c[order])
    return [row._asdict() for row in connection.execute(query)]
