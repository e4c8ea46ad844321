"""Stores new jobs. A submission is stored whole or not at all, and each key only once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.arrays import Array
from tracker.core.chunks import BATCH, chunks
from tracker.core.errors import InputError
from tracker.core.job import Targets, Wish
from tracker.core.policy import PLAIN, Policy
from tracker.core.provenance import Provenance
from tracker.core.spec import Spec
from tracker.core.states import Stage, State
from tracker.store import bulk, components, job_rows, journal, provenance
from tracker.store.database import Database, lock_inserts
from tracker.store.leases import ADMISSION
from tracker.store.tables import DEPENDENCIES, JOBS, StoredJob


class Row(NamedTuple):
    """What one job of a table or a grid has to itself. The journal has the fields by position."""

    name: str
    spec: str
    lane: str
    parameters: dict[str, str]


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class NewJob:
    """One job to store, or all the tasks of one array."""

    where: str = ""
    """How an error message refers to the job, such as `jobs.jsonl, line 3`."""
    key: str | None
    cluster: str
    owner: str
    group: str | None
    labels: Mapping[str, str]
    spec: Spec
    policy: Policy
    fingerprint: str
    earlier_fingerprint: str | None = None
    """The request had this in the releases that took an array for its first task alone."""
    lane: str = ""
    followed: bool = False
    targets: Targets | None = None
    wish: Wish | None = None
    array: Array | None = None
    after: Mapping[int, bool] = field(default_factory=dict)
    """The jobs that must end first, each with whether it must succeed."""
    provenance: Provenance | None = None
    rows: Sequence[Row] = ()
    """If the array is made of a table or a grid, there is a row for each of its indices."""

    @property
    def indices(self) -> Sequence[int | None]:
        return self.array.indices if self.array else (None,)


class Creation(NamedTuple):
    """A `NewJob` as it is stored, both in rows and in the journal.

    The journal has the fields by position, so a new one must come last.
    """

    source: str
    at: datetime
    key: str | None
    name: str
    cluster: str
    owner: str
    group: str | None
    labels: dict[str, str]
    spec: str
    policy: str | None
    fingerprint: str
    lane: str
    followed: bool
    targets: Targets | None
    wish: Wish | None
    stage: Stage | None
    indices: Sequence[int | None]
    array_limit: int | None
    after: Sequence[tuple[int, bool]]
    sweep_id: int | None = None
    """The first of the jobs that were submitted together, or None if this one was alone."""
    rows: Sequence[Row] = ()
    provenance_id: str | None = None


class Added(NamedTuple):
    ids: list[int]
    """The id of each job or task. A key that was known already gives the ids that it got then."""
    created: int
    with_fewer_dependencies: Sequence[int] = ()
    """These were known by their keys, and have their `NewJob`'s earlier fingerprint."""


class Keyed(NamedTuple):
    """The job or the tasks that have a key, and the fingerprint of what was asked for."""

    ids: list[int]
    fingerprint: str


def add(database: Database, source: str, new: Sequence[NewJob], now: datetime) -> Added:
    """Store one submission in its own transaction, and wake the workers that will take it on."""
    with database.write(patient=sum(len(job.indices) for job in new) > 100 * BATCH) as connection:
        added = insert(connection, source, new, now, together=True)
        if added.created:
            wake_workers(connection, new)
        return added


def wake_workers(connection: sa.Connection, new: Sequence[NewJob]) -> None:
    """Wake the workers that will take these jobs on.

    Call this last in the transaction, so that every process takes its locks in the same order.
    """
    admission = [ADMISSION] if any(job.policy.gated for job in new) else []
    components.wake(connection, [*admission, *(job.cluster for job in new)])


def insert(
    connection: sa.Connection,
    source: str,
    new: Sequence[NewJob],
    now: datetime,
    *,
    together: bool = False,
) -> Added:
    """Insert the jobs whose keys are not known yet. With `together`, they make one sweep.

    Raise `InputError` if a key already belongs to a different job.
    """
    lock_inserts(connection)
    by_key, fingerprints = _known_keys(connection, source, [job.key for job in new if job.key])
    unknown, earlier = [], []
    for job in new:
        if job.key is None or job.key not in fingerprints:
            unknown.append(job)
        if not job.key or fingerprints.setdefault(job.key, job.fingerprint) == job.fingerprint:
            continue
        if job.key in by_key and fingerprints[job.key] == job.earlier_fingerprint:
            earlier.append(by_key[job.key][0])
        else:
            other = f"job {by_key[job.key][0]}" if job.key in by_key else "an earlier row"
            message = f"the key {job.key!r} belongs to {other}, which is a different job"
            raise InputError(f"{job.where}: {message}" if job.where else message)

    # Nobody else can insert now, so every id above the last is ours. Old SQLite has no RETURNING.
    id_column = col(StoredJob.id)
    last = connection.scalar(select(sa.func.max(id_column))) or 0
    creations = [creation_of(job, source, now) for job in unknown]
    _insert_all(connection, JOBS, chain.from_iterable(map(_rows, creations)))
    added = connection.scalars(select(id_column).where(id_column > last).order_by(id_column))
    fresh = iter(added.all())
    ids = {job: list(islice(fresh, len(job.indices))) for job in unknown}
    numbered = [(own[0], creation) for own, creation in zip(ids.values(), creations, strict=True)]
    if together and len(numbered) > 1:
        numbered = [(first, job._replace(sweep_id=numbered[0][0])) for first, job in numbered]
    _link(connection, numbered)
    provenance.add(connection, (job.provenance for job in unknown))
    _record(connection, numbered)

    by_key.update((job.key, own) for job, own in ids.items() if job.key)
    in_order = [id_ for job in new for id_ in (by_key[job.key] if job.key else ids[job])]
    return Added(in_order, sum(map(len, ids.values())), earlier)


def known_keys(connection: sa.Connection, source: str, keys: Sequence[str]) -> set[str]:
    """Return those of these keys that some job of the source already has."""
    return set(_known_keys(connection, source, keys)[1])


def keys_from(connection: sa.Connection, source: str, start: str) -> dict[str, Keyed]:
    """Return the source's keys that start with this text. SQLite ignores its case."""
    query = select(StoredJob.key).where(
        StoredJob.source == source, col(StoredJob.key).startswith(start, autoescape=True)
    )
    keys = list(map(str, connection.scalars(query.distinct())))
    ids, fingerprints = _known_keys(connection, source, keys)
    return {key: Keyed(ids[key], fingerprints[key]) for key in ids}


def live_keys(
    connection: sa.Connection, cluster: str, keys: Sequence[str], *, not_from: Collection[str]
) -> set[str]:
    """Return those of these keys that a cluster's live jobs have, leaving out some sources."""
    query = select(StoredJob.key).where(
        StoredJob.cluster == cluster,
        col(StoredJob.ended_at).is_(None),
        col(StoredJob.source).not_in(not_from),
    )
    found = (connection.scalars(query.where(col(StoredJob.key).in_(c))) for c in chunks(keys))
    return {str(key) for some in found for key in some}


def insert_again(connection: sa.Connection, numbered: Sequence[tuple[int, Creation]]) -> None:
    """Insert jobs that a restored database lacks. Each comes with the first of its ids."""
    # An earlier job that has the same key was pruned, and so gives the key up.
    owners = {(job.source, job.key): first for first, job in numbered if job.key}
    for source in {source for source, _ in owners}:
        for keys in chunks([key for own, key in owners if own == source]):
            same = (col(StoredJob.source) == source) & col(StoredJob.key).in_(keys)
            connection.execute(sa.update(StoredJob).where(same).values({StoredJob.key: None}))
    rows = (
        row
        | {"id": id_, "key": job.key if owners.get((job.source, job.key or "")) == first else None}
        for first, job in numbered
        for id_, row in enumerate(_rows(job), first)
    )
    _insert_all(connection, JOBS, rows)
    _link(connection, numbered)


def make_tasks(connection: sa.Connection, tasks: Mapping[int, tuple[int, int | None]]) -> None:
    """Give each of these jobs an array's id and an index."""
    edits = (
        bulk.Edit((id_,), (None, None, None), (array_id, array_id, index))
        for id_, (array_id, index) in tasks.items()
    )
    bulk.amend(connection, JOBS, ("sweep_id", "array_id", "array_index"), edits)


def creation_of(job: NewJob, source: str, now: datetime) -> Creation:
    # An adopted job is in the queue already, so it cannot be made to wait for a slot.
    first_stage = Stage.ACTIVE if job.policy.adopted else Stage.WAITING
    return Creation(
        source,
        now,
        job.key,
        job.spec.name,
        job.cluster,
        job.owner,
        job.group,
        dict(job.labels),
        job.spec.to_json(),
        _as_stored(job.policy),
        job.fingerprint,
        job.lane,
        job.followed,
        job.targets,
        job.wish,
        first_stage if job.policy.gated else None,
        job.indices,
        job.array.limit if job.array else None,
        tuple(job.after.items()),
        rows=job.rows,
        provenance_id=job.provenance.id if job.provenance else None,
    )


def _link(connection: sa.Connection, numbered: Sequence[tuple[int, Creation]]) -> None:
    """Store each task's array id, and each job's sweep id and dependencies."""
    id_column = col(StoredJob.id)
    for first, job in numbered:
        if job.indices[0] is not None:
            is_task = id_column.between(first, first + len(job.indices) - 1)
            values = {StoredJob.array_id: first, StoredJob.sweep_id: job.sweep_id or first}
            connection.execute(sa.update(StoredJob).where(is_task).values(values))
    for sweep_id, members in groupby(numbered, key=lambda item: item[1].sweep_id):
        for ids in chunks([first for first, job in members if job.indices[0] is None]):
            in_no_array = sa.update(StoredJob).where(id_column.in_(ids))
            connection.execute(in_no_array.values({StoredJob.sweep_id: sweep_id or id_column}))
    dependencies = (
        {"job_id": id_, "on_job_id": other, "needs_success": needs_success}
        for first, job in numbered
        for other, needs_success in job.after
        for id_ in range(first, first + len(job.indices))
    )
    _insert_all(connection, DEPENDENCIES, dependencies)


def _record(connection: sa.Connection, numbered: Sequence[tuple[int, Creation]]) -> None:
    """Put the jobs in the journal. A source finds those that it observes again, with new ids."""
    journal.record(connection, "jobs", [item for item in numbered if not item[1].followed])
    if observed := [first for first, job in numbered if job.followed]:
        journal.record(connection, "ids", [(JOBS.name, observed[-1])])


def _insert_all(connection: sa.Connection, table: sa.Table, rows: Iterator[dict[str, Any]]) -> None:
    """Insert rows in batches. All rows must have the same keys, in the same order."""
    while chunk := list(islice(rows, BATCH)):
        bulk.insert(connection, table, list(chunk[0]), [tuple(row.values()) for row in chunk])


def _known_keys(
    connection: sa.Connection, source: str, keys: Sequence[str]
) -> tuple[dict[str, list[int]], dict[str, str]]:
    query = select(StoredJob.key, StoredJob.id, StoredJob.fingerprint)
    query = query.where(StoredJob.source == source)
    ids, fingerprints = defaultdict(list), {}
    for chunk in chunks(list(set(keys))):
        for row in sorted(connection.execute(query.where(col(StoredJob.key).in_(chunk)))):
            ids[row.key].append(row.id)
            fingerprints[row.key] = row.fingerprint
    return ids, fingerprints


def _rows(job: Creation) -> Iterator[dict[str, Any]]:
    row = {
        "version": 1,
        "source": job.source,
        "key": job.key,
        "name": job.name,
        "cluster": job.cluster,
        "group_name": job.group,
        "owner": job.owner,
        "labels": job.labels,
        "spec": job.spec,
        "policy": job.policy,
        "fingerprint": job.fingerprint,
        "lane": job.lane,
        "followed": job.followed,
        "targets": job.targets,
        "state": State.PENDING,
        "stage": job.stage,
        "attempt": 0,
        "deferrals": 0,
        "array_limit": job.array_limit,
        "created_at": job.at,
        "changed_at": job.at,
        "parameters": None,
        "provenance_id": job.provenance_id,
        **job_rows.wish_columns(job.wish),
    }
    if job.rows:
        return (
            dict(row, name=name, spec=spec, lane=lane, parameters=parameters, array_index=index)
            for index, (name, spec, lane, parameters) in zip(job.indices, job.rows, strict=True)
        )
    return (row | {"array_index": index} for index in job.indices)


@lru_cache(maxsize=64)
def _as_stored(policy: Policy) -> str | None:
    return None if policy == PLAIN else policy.to_json()
