"""Does again, in a restored database, what the journal says was done after the backup."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import zip_longest
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError
from sqlmodel import col, select

from tracker.core.chunks import BATCH, chunks
from tracker.core.provenance import Provenance
from tracker.core.records import Description
from tracker.core.states import EffectStatus
from tracker.lifecycle import checkpoints
from tracker.lifecycle.checkpoints import Checkpoint
from tracker.lifecycle.machine import JobUpdate
from tracker.store import jobs, outbox, pauses
from tracker.store.journal import Kind, Line
from tracker.store.new_jobs import Creation
from tracker.store.pauses import Pause
from tracker.store.specs import Change
from tracker.store.tables import JOBS, StoredEffect, StoredJob

_ITEMS: dict[Kind, Any] = {
    "jobs": tuple[int, Creation],
    "checkpoints": Checkpoint,
    "ids": tuple[str, int],
    "pauses": tuple[str, Pause | None],
    "specs": Change,
    "provenance": Provenance,
    "descriptions": Description,
    "notified": tuple[int, str, str],
}


@dataclass(slots=True)
class Stretch:
    """Some consecutive lines of the journal, sorted by their kind."""

    jobs: list[tuple[int, Creation]] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    ids: list[tuple[str, int]] = field(default_factory=list)
    """The last id that a table had given out."""
    pauses: list[tuple[str, Pause | None]] = field(default_factory=list)
    """A component with its pause, or with None if it was resumed."""
    specs: list[Change] = field(default_factory=list)
    provenance: list[Provenance] = field(default_factory=list)
    notified: list[tuple[int, str, str]] = field(default_factory=list)
    """The job, the target and the key of each notification that was delivered."""
    descriptions: list[Description] = field(default_factory=list)
    has_gaps: bool = False

    def new_ids(self) -> list[int]:
        """Return the id of each job and task that was stored."""
        return [first + n for first, job in self.jobs for n in range(len(job.indices))]

    def drop_before(self, time: datetime) -> None:
        """Leave out what was done before a time. The ids of those jobs still count as given out."""
        self.ids.append((JOBS.name, max(self.new_ids(), default=0)))
        self.jobs = [(first, job) for first, job in self.jobs if job.at >= time]
        self.checkpoints = [goal for goal in self.checkpoints if goal.at >= time]
        self.specs = [change for change in self.specs if change.at >= time]
        self.pauses = [(name, it) for name, it in self.pauses if it is None or it.since >= time]


def stretches(lines: Iterable[Line | None]) -> Iterator[Stretch]:
    """Decode the journal in stretches, each of which is small enough to keep in memory."""
    stretch = Stretch()
    for line in lines:
        if line and (items := _decode(line)) is not None:
            getattr(stretch, line.kind).extend(items)
        else:
            stretch.has_gaps = True
        if len(stretch.jobs) + len(stretch.checkpoints) >= 10 * BATCH:
            yield stretch
            stretch = Stretch()
    yield stretch


def missing(connection: sa.Connection, ids: Collection[int]) -> set[int]:
    """Return those of these ids that no job has."""
    query = select(StoredJob.id)
    present = (
        connection.scalars(query.where(col(StoredJob.id).in_(chunk))) for chunk in chunks(list(ids))
    )
    return set(ids).difference(*present)


def reach(connection: sa.Connection, goals: Iterable[Checkpoint]) -> None:
    """Take each job through its checkpoints, in the order given."""
    by_job = defaultdict(list)
    for goal in goals:
        by_job[goal.job_id].append(goal)
    for one_for_each_job in zip_longest(*by_job.values()):
        remaining = {goal.job_id: goal for goal in one_for_each_job if goal}
        while remaining:
            found = jobs.get_many(connection, list(remaining))
            updates = [JobUpdate(job, remaining[job.id].at) for job in found]
            remaining = {
                update.job.id: goal
                for update in updates
                if not checkpoints.approach(update, goal := remaining[update.job.id])
            }
            _settle_hooks(connection, updates)
            jobs.write(connection, updates)


def set_pauses(connection: sa.Connection, changes: Iterable[tuple[str, Pause | None]]) -> None:
    for name, pause in changes:
        if pause:
            pauses.put(connection, name, pause)
        else:
            pauses.remove(connection, name)


def is_being_restored(connection: sa.Connection) -> bool:
    """Return whether pg_restore is still at work. It adds the foreign keys last."""
    return not sa.inspect(connection).get_foreign_keys(StoredEffect.__tablename__)


def _settle_hooks(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    """Mark as done the hook of each job that has moved on from it."""
    moved_on = [
        update.job.id
        for update in updates
        if update.base.stage in checkpoints.HOOKS and update.job.stage is not update.base.stage
    ]
    done = {StoredEffect.status: EffectStatus.DONE, StoredEffect.next_try_at: None}
    hooks = sa.update(StoredEffect).where(col(StoredEffect.target) == outbox.HOOKS, outbox.WAITING)
    for chunk in chunks(moved_on):
        connection.execute(hooks.where(col(StoredEffect.job_id).in_(chunk)).values(done))


def _decode(line: Line) -> list[Any] | None:
    try:
        return _adapter(line.kind).validate_python(line.items)
    except (KeyError, TypeError, ValidationError):
        return None


@cache
def _adapter(kind: Kind) -> TypeAdapter[list[Any]]:
    item = _ITEMS[kind]
    return TypeAdapter(list[item])  # type: ignore[valid-type]
