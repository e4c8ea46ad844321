"""Stores new jobs. A submission is stored whole or not at all, and each key only once."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import chain, count, repeat
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.arrays import Array
from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.job import Targets, Wish
from tracker.core.policy import PLAIN, Policy
from tracker.core.provenance import Provenance
from tracker.core.spec import Spec
from tracker.core.states import Action, Reason, Stage, State
from tracker.store import bulk, components, ids, journal, provenance, terms
from tracker.store.database import lock_inserts
from tracker.store.leases import ADMISSION
from tracker.store.live import IS_VISIBLE
from tracker.store.tables import DEPENDENCIES, JOBS, StoredIncompleteSubmission, StoredJob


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


Numbered = Sequence[tuple[int, Creation]]
"""Each of these comes with the first of its ids."""


class StoredRow(NamedTuple):
    """The columns in which new jobs differ, and last of all the jobs that one depends on."""

    id: int
    source: str
    key: str | None
    name: str
    cluster: str
    group_name: str | None
    owner: str
    labels: dict[str, str]
    spec: str
    policy: str | None
    fingerprint: str
    lane: str
    followed: bool
    targets: Targets | None
    stage: Stage | None
    wish: Action | None
    wish_reason: Reason | None
    wish_actor: str | None
    wish_sent: bool
    created_at: datetime
    changed_at: datetime
    array_id: int | None
    array_index: int | None
    array_limit: int | None
    sweep_id: int
    parameters: dict[str, str] | None
    provenance_id: str | None
    after: Sequence[tuple[int, bool]]


_OF_EVERY_NEW_JOB = {"version": 1, "state": State.PENDING, "attempt": 0, "deferrals": 0}
_COLUMNS = (*StoredRow._fields[:-1], *_OF_EVERY_NEW_JOB)
_BATCH_WEIGHT = 3000
"""A batch writes about this many rows to all tables. A long text counts as several."""
_TEXT_OF_A_ROW = 2000


class KeyBeingStoredError(Exception):
    """A key is in a submission that another process is storing, or has left incomplete."""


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


def wake_workers(connection: sa.Connection, new: Collection[NewJob]) -> None:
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
    sorted_out = SortedOut(connection, source, new)
    first = ids.reserve(connection, sorted_out.new_ids)
    sweep_id = first if together and sorted_out.unknown[1:] else None
    numbered = sorted_out.number(first, now, sweep_id)
    for rows in rows_in_batches(numbered):
        write_rows(connection, rows)
    provenance.add(connection, (job.provenance for job in sorted_out.unknown))
    record(connection, numbered)
    return sorted_out.added()


class SortedOut:
    """Some jobs to store, sorted into the new ones and those whose keys are known already."""

    def __init__(
        self, connection: sa.Connection, source: str, new: Sequence[NewJob], own: range = range(0)
    ) -> None:
        """Look the keys up. `own` has the ids that earlier parts of this submission were given.

        Raise `InputError` if a key belongs to a different job, and `KeyBeingStoredError` if it is
        in another submission that is incomplete.
        """
        self._source, self._new = source, new
        self._by_key, fingerprints = _known_keys(connection, source, [j.key for j in new if j.key])
        hidden = incomplete_ids(connection) if self._by_key else own
        if hidden != own and any(found[0] in hidden for found in self._by_key.values()):
            raise KeyBeingStoredError
        self.unknown: list[NewJob] = []
        self._ids: dict[NewJob, list[int]] = {}
        self._with_fewer_dependencies: list[int] = []
        for job in new:
            if job.key is None or job.key not in fingerprints:
                self.unknown.append(job)
            if job.key and fingerprints.setdefault(job.key, job.fingerprint) != job.fingerprint:
                other = next((id_ for id_ in self._by_key.get(job.key, ()) if id_ not in own), None)
                if not (other and fingerprints[job.key] == job.earlier_fingerprint):
                    raise _key_is_taken(job, other)
                self._with_fewer_dependencies.append(other)

    @property
    def new_ids(self) -> int:
        """Return how many ids the new jobs and their tasks need."""
        return sum(len(job.indices) for job in self.unknown)

    def number(self, first: int, now: datetime, sweep_id: int | None) -> Numbered:
        """Give the new jobs consecutive ids, and return them as they are to be stored."""
        numbered = []
        for job in self.unknown:
            numbered.append((first, creation_of(job, self._source, now, sweep_id)))
            self._ids[job] = list(range(first, first := first + len(job.indices)))
        return numbered

    def added(self) -> Added:
        by_key = self._by_key | {job.key: own for job, own in self._ids.items() if job.key}
        each = (by_key[job.key] if job.key else self._ids[job] for job in self._new)
        return Added(list(chain.from_iterable(each)), self.new_ids, self._with_fewer_dependencies)


def incomplete_ids(connection: sa.Connection) -> range:
    """Return the ids of the submission that is incomplete. There is at most one at a time."""
    span = select(StoredIncompleteSubmission.first_id, StoredIncompleteSubmission.last_id)
    first, last = connection.execute(span).first() or (0, -1)
    return range(first, last + 1)


def rows_in_batches(numbered: Numbered) -> Iterator[list[StoredRow]]:
    """Yield the rows of these jobs and of their tasks, in batches that are quick to write."""
    batch, weight = [], 0
    for first, job in numbered:
        for row in _rows(first, job):
            batch.append(row)
            weight += 1 + len(job.after) + len(job.labels) + len(row.parameters or ())
            if (weight := weight + len(row.spec) // _TEXT_OF_A_ROW) >= _BATCH_WEIGHT:
                yield batch
                batch, weight = [], 0
    if batch:
        yield batch


def write_rows(connection: sa.Connection, rows: Sequence[StoredRow]) -> None:
    """Insert jobs, with their dependencies and their terms."""
    bulk.insert(
        connection, JOBS, _COLUMNS, [(*row[:-1], *_OF_EVERY_NEW_JOB.values()) for row in rows]
    )
    terms.add(connection, (terms.Indexed(r.id, r.labels, r.parameters, r.group_name) for r in rows))
    dependencies = [(row.id, *needed) for row in rows for needed in row.after]
    bulk.insert(connection, DEPENDENCIES, ("job_id", "on_job_id", "needs_success"), dependencies)


def record(connection: sa.Connection, numbered: Numbered) -> None:
    """Put the jobs in the journal. A source finds those that it observes again, with new ids."""
    journal.record(connection, "jobs", [item for item in numbered if not item[1].followed])
    if observed := [first for first, job in numbered if job.followed]:
        journal.record(connection, "ids", [(JOBS.name, observed[-1])])


def known_keys(connection: sa.Connection, source: str, keys: Sequence[str]) -> set[str]:
    """Return those of these keys that some job of the source already has."""
    return set(_known_keys(connection, source, keys)[1])


def keys_from(connection: sa.Connection, source: str, start: str) -> dict[str, Keyed]:
    """Return the source's keys that start with this text. SQLite ignores its case."""
    query = select(StoredJob.key).where(
        StoredJob.source == source,
        col(StoredJob.key).startswith(start, autoescape=True),
        IS_VISIBLE,
    )
    keys = list(map(str, connection.scalars(query.distinct())))
    by_key, fingerprints = _known_keys(connection, source, keys)
    return {key: Keyed(found, fingerprints[key]) for key, found in by_key.items()}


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


def insert_again(connection: sa.Connection, numbered: Numbered) -> None:
    """Insert jobs that a restored database lacks."""
    # An earlier job that has the same key was pruned, and so gives the key up.
    owners = {(job.source, job.key): first for first, job in numbered if job.key}
    for source in {source for source, _ in owners}:
        for keys in chunks([key for own, key in owners if own == source]):
            same = (col(StoredJob.source) == source) & col(StoredJob.key).in_(keys)
            connection.execute(sa.update(StoredJob).where(same).values({StoredJob.key: None}))
    keyed = [
        (first, job if owners.get((job.source, job.key or "")) == first else job._replace(key=None))
        for first, job in numbered
    ]
    for rows in rows_in_batches(keyed):
        write_rows(connection, rows)


def make_tasks(connection: sa.Connection, tasks: Mapping[int, tuple[int, int | None]]) -> None:
    """Give each of these jobs an array's id and an index."""
    edits = (
        bulk.Edit((id_,), (None, None, None), (array_id, array_id, index))
        for id_, (array_id, index) in tasks.items()
    )
    bulk.amend(connection, JOBS, ("sweep_id", "array_id", "array_index"), edits)


def creation_of(job: NewJob, source: str, now: datetime, sweep_id: int | None = None) -> Creation:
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
        sweep_id,
        rows=job.rows,
        provenance_id=job.provenance.id if job.provenance else None,
    )


def _key_is_taken(job: NewJob, other: int | None) -> InputError:
    owner = f"job {other}" if other else "an earlier row"
    message = f"the key {job.key!r} belongs to {owner}, which is a different job"
    return InputError(f"{job.where}: {message}" if job.where else message)


def _known_keys(
    connection: sa.Connection, source: str, keys: Sequence[str]
) -> tuple[dict[str, list[int]], dict[str, str]]:
    query = select(StoredJob.key, StoredJob.id, StoredJob.fingerprint)
    query = query.where(StoredJob.source == source)
    by_key, fingerprints = defaultdict(list), {}
    for chunk in chunks(list(set(keys))):
        for row in sorted(connection.execute(query.where(col(StoredJob.key).in_(chunk)))):
            by_key[row.key].append(row.id)
            fingerprints[row.key] = row.fingerprint
    return by_key, fingerprints


def _rows(first: int, job: Creation) -> Iterator[StoredRow]:
    """Yield the row of a job, or that of each of its tasks."""
    wish, reason, actor, is_sent = job.wish or (None, None, None, False)
    own_parts = job.rows or repeat((job.name, job.spec, job.lane, None))
    for id_, index, (name, spec, lane, parameters) in zip(count(first), job.indices, own_parts):
        yield StoredRow(
            id=id_,
            source=job.source,
            key=job.key,
            name=name,
            cluster=job.cluster,
            group_name=job.group,
            owner=job.owner,
            labels=job.labels,
            spec=spec,
            policy=job.policy,
            fingerprint=job.fingerprint,
            lane=lane,
            followed=job.followed,
            targets=job.targets,
            stage=job.stage,
            wish=wish,
            wish_reason=reason,
            wish_actor=actor,
            wish_sent=is_sent,
            created_at=job.at,
            changed_at=job.at,
            array_id=None if index is None else first,
            array_index=index,
            array_limit=job.array_limit,
            sweep_id=job.sweep_id or first,
            parameters=parameters,
            provenance_id=job.provenance_id,
            after=job.after,
        )


@lru_cache(maxsize=64)
def _as_stored(policy: Policy) -> str | None:
    return None if policy == PLAIN else policy.to_json()
