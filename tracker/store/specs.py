"""Replaces a job's spec, and keeps the one that its earlier attempts ran with."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.store import bulk, journal
from tracker.store.tables import EARLIER_SPECS, JOBS, StoredEarlierSpec, StoredJob

_COLUMNS = ("spec", "provenance_id", "name", "lane")


class Change(NamedTuple):
    """A job's new spec. The journal has the fields by position, so a new one must come last."""

    job_id: int
    at: datetime
    last_attempt: int
    """The number of the last attempt that ran with the old spec, or 0."""
    spec: str
    provenance_id: str | None = None
    """None keeps what the job has. So it does for the lane."""
    lane: str | None = None

    @classmethod
    def of(cls, job: JobSnapshot, at: datetime, spec: Spec) -> "Change":
        return cls(job.id, at, job.latest.number if job.latest else 0, spec.to_json())


class InEffect(NamedTuple):
    """What an attempt ran with."""

    spec: Spec
    provenance_id: str | None


def of_attempt(connection: sa.Connection, job_id: int, attempt: int) -> InEffect:
    """Return what one attempt of a job ran with, or will run with if it has not been made yet."""
    earlier = select(StoredEarlierSpec.spec, StoredEarlierSpec.provenance_id).where(
        StoredEarlierSpec.job_id == job_id,
        StoredEarlierSpec.first_attempt <= attempt,
        StoredEarlierSpec.last_attempt >= attempt,
    )
    present = select(StoredJob.spec, StoredJob.provenance_id).where(StoredJob.id == job_id)
    spec, provenance_id = connection.execute(earlier).first() or connection.execute(present).one()
    return InEffect(Spec.from_json(spec), provenance_id)


def of_latest_attempts(
    connection: sa.Connection, found: Sequence[JobSnapshot]
) -> list[Spec | None]:
    """Return the spec of each snapshot's attempt. It is None if the job has been pruned."""
    earlier: dict[int, list[tuple[int, str]]] = defaultdict(list)
    present: dict[int, str] = {}
    for ids in chunks(list({job.id for job in found})):
        query = select(StoredJob.id, StoredJob.spec).where(col(StoredJob.id).in_(ids))
        present.update(connection.execute(query).all())
        replaced = EARLIER_SPECS.select().where(EARLIER_SPECS.c.job_id.in_(ids))
        for row in connection.execute(replaced.order_by(EARLIER_SPECS.c.number)):
            earlier[row.job_id].append((row.last_attempt, row.spec))

    def spec_of(job: JobSnapshot) -> Spec | None:
        texts = (text for last, text in earlier[job.id] if job.attempt.number <= last)
        text = next(texts, present.get(job.id))
        return Spec.from_json(text) if text else None

    return list(map(spec_of, found))


def replace(connection: sa.Connection, changes: Sequence[Change]) -> None:
    """Apply the changes, in order, to those jobs that exist. The caller must have locked them."""
    by_job: dict[int, list[Change]] = defaultdict(list)
    for change in changes:
        by_job[change.job_id].append(change)
    for one_for_each_job in zip_longest(*by_job.values()):
        for chunk in chunks(list(filter(None, one_for_each_job))):
            _replace(connection, {change.job_id: change for change in chunk})
    journal.record(connection, "specs", changes)


def keep_for_attempts(
    connection: sa.Connection, sent: Sequence[tuple[JobSnapshot, Spec]], at: datetime
) -> None:
    """Record that each job's latest attempt ran with another spec. The job keeps its own."""
    changes = []
    for job, spec in sent:
        number = job.attempt.number
        if (own := of_attempt(connection, job.id, number).spec) != spec:
            changes += [Change(job.id, at, number - 1, spec.to_json()), Change.of(job, at, own)]
    replace(connection, changes)


def _replace(connection: sa.Connection, changes: dict[int, Change]) -> None:
    job_id = col(StoredEarlierSpec.job_id)
    so_far = select(job_id, sa.func.count(), sa.func.max(StoredEarlierSpec.last_attempt))
    rows = connection.execute(so_far.where(job_id.in_(changes)).group_by(job_id))
    replaced = {id_: (count, last_attempt) for id_, count, last_attempt in rows}
    present = sa.select(JOBS.c.id, *(JOBS.c[name] for name in _COLUMNS))
    earlier, edits = [], []
    for id_, *old in connection.execute(present.where(JOBS.c.id.in_(changes))).all():
        (count, last_attempt), change = replaced.get(id_, (0, 0)), changes[id_]
        spec, provenance_id, _, lane = old
        earlier.append((id_, count + 1, last_attempt + 1, change.last_attempt, spec, provenance_id))
        name = Spec.from_json(change.spec).name
        new = (change.spec, change.provenance_id or provenance_id, name, change.lane or lane)
        edits.append(bulk.Edit((id_,), old, new))
    bulk.insert(connection, EARLIER_SPECS, EARLIER_SPECS.columns.keys(), earlier)
    bulk.amend(connection, JOBS, _COLUMNS, edits)
