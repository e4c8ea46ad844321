"""Finds the jobs that wait for a transfer, and stores how far the running transfers have got."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.spec import Spec
from tracker.core.states import Stage
from tracker.core.transfers import Direction, Transfer
from tracker.store import components, jobs, leases
from tracker.store.live import live_on
from tracker.store.tables import StoredDependency, StoredJob


class Waiting(NamedTuple):
    job_id: int
    direction: Direction
    cluster: str
    sweep_id: int
    spec: str


def waiting(connection: sa.Connection) -> list[Waiting]:
    """Return the jobs that wait for their uploads, or for what is fetched at their end."""
    query = select(StoredJob.id, StoredJob.cluster, StoredJob.sweep_id, StoredJob.spec)
    over = [job_id for job_id, verdict in jobs.verdicts(connection).items() if verdict.is_verified]
    conditions = [
        (Direction.UPLOAD, col(StoredJob.stage) == Stage.UPLOADING),
        *((Direction.DOWNLOAD, col(StoredJob.id).in_(ids)) for ids in chunks(over)),
    ]
    return sorted(
        Waiting(job_id, direction, cluster, sweep_id or job_id, spec)
        for direction, condition in conditions
        for job_id, cluster, sweep_id, spec in connection.execute(query.where(condition))
    )


def using_uploads(connection: sa.Connection, cluster: str) -> Iterator[tuple[int, int, Spec]]:
    """Yield the id, the sweep and the spec of each live job whose uploads are in place."""
    query = select(StoredJob.id, StoredJob.sweep_id, StoredJob.spec).where(
        live_on(cluster),
        col(StoredJob.stage) == Stage.ACTIVE,
        col(StoredJob.spec).contains('"upload_digests"'),
    )
    for job_id, sweep_id, spec in connection.execute(query):
        yield job_id, sweep_id or job_id, Spec.from_json(spec)


def downloads_before(connection: sa.Connection, ids: Sequence[int]) -> set[tuple[str, str]]:
    """Return each glob, with its directory, of these jobs and of all that they depend on."""
    found: set[tuple[str, str]] = set()
    seen, needed = set(ids), select(StoredDependency.on_job_id)
    while ids:
        for spec in jobs.get_specs(connection, ids).values():
            found.update((glob, str(spec.submitted_from)) for glob in spec.download)
        queries = (needed.where(col(StoredDependency.job_id).in_(some)) for some in chunks(ids))
        ids = list({other for query in queries for other in connection.scalars(query)} - seen)
        seen.update(ids)
    return found


def set_running(connection: sa.Connection, transfers: Sequence[Transfer]) -> None:
    components.set_cursor(connection, leases.TRANSFERS, json.dumps(transfers))


def running(connection: sa.Connection) -> list[Transfer]:
    """Return the transfers in progress. Those of a process that has gone are left out."""
    stored = json.loads(components.cursor(connection, leases.TRANSFERS) or "[]")
    if stored and leases.TRANSFERS not in leases.holders(connection):
        return []
    return [Transfer(Direction(direction), *rest) for direction, *rest in stored]
