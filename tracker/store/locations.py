"""Stores where live jobs were last known to be, and why a process cannot use its settings."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.settings_problem import SettingsProblem
from tracker.store.database import session_on, upsert
from tracker.store.live import IS_VISIBLE, WITH_LATEST_ATTEMPT, live_on, polled_on
from tracker.store.tables import (
    StoredIncompleteSubmission,
    StoredJob,
    StoredLease,
    StoredLocation,
    StoredSettingsProblem,
)

STATE_FOLDER = "state folder"
"""The state folder's location has this name. A cluster's has the name of its lease."""

Queries = Mapping[str, str]
"""One way of querying a cluster has a digest of each setting and variable that decides it."""


class Location(NamedTuple):
    place: str
    """The place is the state folder's path, or a cluster's scheduler."""
    queries: tuple[Queries, ...] = ()
    """These ways of querying the cluster are known to reach its jobs."""


def get(connection: sa.Connection, name: str) -> Location | None:
    query = select(StoredLocation.place, col(StoredLocation.queries))
    row = connection.execute(query.where(StoredLocation.name == name)).first()
    return Location(*row) if row else None


def put(connection: sa.Connection, name: str, location: Location) -> None:
    values = location._asdict()
    insert = upsert(connection, StoredLocation).values(name=name, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))


def forget(connection: sa.Connection, name: str) -> None:
    connection.execute(sa.delete(StoredLocation).where(col(StoredLocation.name) == name))


def problems(connection: sa.Connection) -> dict[str, SettingsProblem]:
    """Return the stored problems, by the name of a cluster's lease or by the id of a daemon."""
    with session_on(connection) as session:
        return {row.name: row.problem for row in session.exec(select(StoredSettingsProblem))}


def set_problem(connection: sa.Connection, name: str, problem: SettingsProblem | None) -> None:
    """Store or clear a problem. Those of daemons that have given their leases up are cleared."""
    stored_name = col(StoredSettingsProblem.name)
    is_abandoned = ~stored_name.contains(":") & stored_name.not_in(select(StoredLease.holder))
    connection.execute(sa.delete(StoredSettingsProblem).where((stored_name == name) | is_abandoned))
    if problem:
        connection.execute(sa.insert(StoredSettingsProblem).values(name=name, problem=problem))


def has_live_job(connection: sa.Connection, cluster: str) -> bool:
    return _has_any(connection, live_on(cluster) & IS_VISIBLE)


def has_polled_job(connection: sa.Connection, cluster: str) -> bool:
    query = select(StoredJob.id).select_from(WITH_LATEST_ATTEMPT).where(polled_on(cluster))
    return connection.scalar(query.limit(1)) is not None


def has_unfinished_work(connection: sa.Connection) -> bool:
    """Return whether any job is live, or has a cleanup that is not over."""
    is_live, has_a_stage = col(StoredJob.ended_at).is_(None), col(StoredJob.stage).is_not(None)
    return any(_has_any(connection, it & IS_VISIBLE) for it in (is_live, has_a_stage))


def newest_live_job(connection: sa.Connection) -> tuple[int, datetime] | None:
    """Return the id and the creation time of a job, which tell it from any other database's."""
    query = select(StoredJob.id, StoredJob.created_at).where(col(StoredJob.ended_at).is_(None))
    if sa.inspect(connection).has_table(StoredIncompleteSubmission.__tablename__):
        query = query.where(IS_VISIBLE)  # The database may have an older schema.
    row = connection.execute(query.order_by(col(StoredJob.id).desc()).limit(1)).first()
    return (row.id, row.created_at) if row else None


def has_job(connection: sa.Connection, job: tuple[int, datetime] | None) -> bool:
    """Return whether a job has this id and creation time. With None, any job will do."""
    if job is None:
        return _has_any(connection, sa.true())
    return _has_any(connection, (col(StoredJob.id) == job[0]) & (StoredJob.created_at == job[1]))


def _has_any(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> bool:
    return connection.scalar(select(StoredJob.id).where(condition).limit(1)) is not None
