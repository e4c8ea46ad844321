"""This module tells a wait why its jobs are not moving on, if a person may have to act."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from typing import NamedTuple

from tracker.context import Context
from tracker.core.public import Job
from tracker.core.states import Reason, State, Step
from tracker.core.text import escape_controls
from tracker.status import transfers
from tracker.status.progress import STEPS
from tracker.store import components, faults, leases, pauses
from tracker.store.database import DatabaseError

_MAX_TOLD = 10
_LOOK_EVERY = timedelta(seconds=1)
_GRACE = timedelta(seconds=10)
"""An outage, a pause or a fault is named only when it has lasted this long, since many pass."""


class _Obstacle(NamedTuple):
    topic: Hashable
    """Of the obstacles with one topic, only the first is named."""
    sentence: str


class ObstacleWatch:
    """An obstacle watch names each kind of obstacle once for a sweep, or for a cluster."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._told: set[Hashable] = set()
        self._looked_at: datetime | None = None
        self._seen_since: dict[Hashable, datetime] = {}

    def news(self, jobs: Sequence[Job]) -> Iterator[str]:
        """Yield a warning for each obstacle that has not been named yet."""
        for topic, sentence in chain(self._shown_by(jobs), self._lasting(jobs)):
            if topic not in self._told and len(self._told) < _MAX_TOLD:
                self._told.add(topic)
                yield escape_controls(" ".join(sentence.splitlines()).rstrip("."))

    def _shown_by(self, jobs: Sequence[Job]) -> Iterator[_Obstacle]:
        """Yield the obstacles that the jobs' own states and details show."""
        judged: set[Hashable] = set()
        for job in jobs:
            if job.wish or job.state.ended or (job.sweep_id, job.state) in self._told:
                continue
            if (kind := (job.cluster, job.detail, job.state, job.reason)) not in judged:
                judged.add(kind)
                if sentence := self._describe(job):
                    yield _Obstacle((job.sweep_id, job.state), sentence)

    def _describe(self, job: Job) -> str | None:
        if transfers.lacks_a_match(job.detail):
            return f"job {job.id} waits, since {job.detail}"
        said = f" ({job.detail})" if job.detail else ""
        if job.state is State.HELD and job.reason is Reason.SCHEDULER:
            return (
                f"job {job.id} is held by the scheduler{said}, so the wait lasts until someone "
                f"runs `tracker release {job.id}` or `tracker cancel {job.id}`"
            )
        cluster = self._context.clusters.get(job.cluster) if job.state is State.SUBMITTED else None
        if cluster and cluster.can_never_start(job.detail or ""):
            return (
                f"job {job.id} cannot start{said}, so the wait lasts until that changes, or "
                f"someone runs `tracker cancel {job.id}`"
            )
        return None

    def _lasting(self, jobs: Sequence[Job]) -> list[_Obstacle]:
        """Return the stored obstacles that every look has found throughout the grace period."""
        now = self._context.now()
        if self._looked_at and now - self._looked_at < _LOOK_EVERY:
            return []
        self._looked_at, found = now, []
        with suppress(DatabaseError):  # The wait itself deals with an outage of the database.
            found = list(self._stored(jobs))
        self._seen_since = {it.topic: self._seen_since.get(it.topic, now) for it in found}
        return [it for it in found if now - self._seen_since[it.topic] >= _GRACE]

    def _stored(self, jobs: Sequence[Job]) -> Iterator[_Obstacle]:
        """Yield the outages, pauses and faults that hold the jobs up."""
        with self._context.database.read() as connection:
            health, paused = components.health(connection), pauses.current(connection)
            current = faults.current(connection)
        live = {job.cluster for job in jobs if not job.state.ended}
        down = {name for name in live & health.keys() if health[name].unreachable}
        for name in sorted(down):
            words = f"the wait lasts until {name} can be reached again: {health[name].error}"
            yield _Obstacle((name, "down"), words)
        for name in sorted({job.cluster for job in jobs if job.state is State.PENDING}):
            if pause := paused.get(leases.for_cluster(name)):
                yield _Obstacle(
                    (name, "paused"),
                    f"{pause.actor} has paused {name}, so the wait lasts until someone runs "
                    f"`tracker resume --cluster {name}`",
                )
        sweeps = {job.id: job.sweep_id for job in jobs} if current else {}
        for fault in current:
            # At a quota, the jobs of any large sweep have to wait their turn.
            if fault.job_id in sweeps and fault.cluster not in down and fault.step != Step.QUOTA:
                words = f"job {fault.job_id} waits, since {STEPS[fault.step]}: {fault.error}"
                yield _Obstacle((sweeps[fault.job_id], fault.step), words)
