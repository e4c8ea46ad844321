"""Chooses the pending jobs to submit next, and which of them go together as a native array."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.spec import Spec
from tracker.engine import sweep_arrays
from tracker.engine.native_arrays import ArrayRules
from tracker.engine.set_up import Row, read_of_script
from tracker.jobfiles.scripts import Script
from tracker.reconfigure import locations
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Amendment
from tracker.store import pending
from tracker.store.pending import ArrayLimit, Ready


class PlannedSubmission(NamedTuple):
    """What one submit command takes: a job, or the ready tasks of a native array."""

    ids: Sequence[int]
    spec: Spec
    lane: str
    limit: int | None = None
    """How many of the tasks the scheduler may run at once."""
    amendment: Amendment | None = None
    """What the job's source has chosen, if anything. `spec` is then the amended one."""
    rows: Mapping[int, Row] | None = None
    """What differs between the jobs, by id, if they are rows of a sweep in a native array."""
    native_indices: Mapping[int, int] | None = None
    """The scheduler's index for each job, by id, if they are a native array."""

    @property
    def note(self) -> str | None:
        return self.amendment.note if self.amendment else None


def plan(context: Context, cluster: Cluster, max_rows: int) -> list[PlannedSubmission]:
    """Choose what to submit, oldest first, within the cluster's limit and each array's.

    At most `max_rows` pending jobs are considered.
    """
    planner = _Planner(cluster, context.now(), max_rows)
    with context.database.read() as connection:
        ready = planner.candidates(connection)
    if not ready:
        return []
    # The scheduler may be asked for its limit, so no transaction must be open.
    rules = _rules_of_arrays(cluster, ready) if cluster.variables.task else {}
    with context.database.read() as connection:
        for job in ready:
            planner.consider(connection, job, rules.get(job.array_id))
    return planner.planned


def _rules_of_arrays(cluster: Cluster, ready: Sequence[Ready]) -> dict[int | None, ArrayRules]:
    stored = {job.array_id: job.spec for job in ready if job.array_id}
    specs = {array_id: Spec.from_json(text) for array_id, text in stored.items()}
    here, scripts = cluster.host.local, dict[str | None, Script]()
    reads = {it.script: read_of_script(here, it.script) for it in specs.values() if it.script}
    outcomes = here.perform(reads.values())
    for path, read in reads.items():
        with suppress(OSError):  # Setting the job up reports this.
            scripts[path] = Script.of_copy(read.path, outcomes[read].data)
    return {id_: ArrayRules(cluster, it, scripts.get(it.script)) for id_, it in specs.items()}


class _Planner:
    """Collects the submissions of one plan, and counts them against the limits."""

    def __init__(self, cluster: Cluster, now: datetime, max_rows: int) -> None:
        self.planned: list[PlannedSubmission] = []
        self._cluster, self._now, self._max_rows = cluster, now, max_rows
        self._active: Counter[ArrayLimit] = Counter()
        self._room: int | None = None
        """How many more jobs the cluster may have, if it has a limit."""
        self._closed: set[int] = set()
        """The arrays of which no more tasks are planned."""
        self._one_by_one: set[int] = set()
        """The arrays whose ready tasks the scheduler cannot take together."""

    def candidates(self, connection: sa.Connection) -> list[Ready]:
        """Return the oldest ready jobs, without the tasks of arrays that are at their limits."""
        name, max_active = self._cluster.name, self._cluster.settings.max_active
        oldest = pending.ready(connection, name, self._now, self._max_rows)
        if not oldest or locations.cluster_problem(connection, self._cluster):
            return []
        # Counting the active jobs is slow, so it is done only if there is a limit.
        if max_active or any(job.array_limit for job in oldest):
            active = pending.active(connection, name)
            self._room = max_active - active.total() if max_active else None
            self._active = active - pending.held_tasks(connection, name)
        for array in self._active:
            self._close_if_full(array)
        if not self._closed:
            return oldest
        return pending.ready(connection, name, self._now, self._max_rows, self._closed)

    def consider(self, connection: sa.Connection, job: Ready, rules: ArrayRules | None) -> None:
        """Plan a job, together with the ready tasks that can go in a native array with it."""
        if job.array_id in self._closed or not self._has_room():
            return
        spec, name = Spec.from_json(job.spec), self._cluster.name
        if not (job.array_id and rules) or job.array_id in self._one_by_one:
            self._add(job, PlannedSubmission([job.id], spec, job.lane))
        elif spec.sweep_name:
            self._closed.add(job.array_id)
            rows = pending.ready_in_array(connection, name, self._now, job.array_id)
            self._plan_sweep(rows, rules, rules.size(spec))
        elif item := self._native_array(connection, job, spec, rules):
            self._closed.add(job.array_id)
            self._add(job, item)
        else:
            self._one_by_one.add(job.array_id)
            self._add(job, PlannedSubmission([job.id], spec, job.lane))

    def _native_array(
        self, connection: sa.Connection, job: Ready, spec: Spec, rules: ArrayRules
    ) -> PlannedSubmission | None:
        if (size := rules.size(spec)) == 1:
            return None
        own = pending.ready_like(connection, self._cluster.name, self._now, job)
        ids = list(own)[: self._how_many(min(len(own), size), job, spec)]
        if not ids or (numbers := rules.numbers(spec, [own[id_] for id_ in ids])) is None:
            return None
        native_indices = dict(zip(ids, numbers, strict=True))
        return PlannedSubmission(
            ids, spec, job.lane, job.array_limit, native_indices=native_indices
        )

    def _plan_sweep(self, ready: Iterable[Ready], rules: ArrayRules, size: int) -> None:
        """Plan a native array for each set of a sweep's rows that ask for the same resources."""
        enough = min(self._max_rows, self._room or self._max_rows)
        with_specs = ((job, job.spec) for job in ready)
        for alike in sweep_arrays.alike(with_specs, min(size, self._room or size), enough):
            first, spec = alike[0], Spec.from_json(alike[0].spec)
            members = alike[: self._how_many(min(len(alike), rules.size(spec)), first, spec)]
            if not members:
                return
            if numbers := rules.numbers(spec, [job.array_index or 0 for job in members]):
                rows = {job.id: Row(job.spec, n) for job, n in zip(members, numbers, strict=True)}
                item = PlannedSubmission(list(rows), spec, first.lane, first.array_limit, rows=rows)
                self._add(
                    first, item._replace(native_indices=dict(zip(rows, numbers, strict=True)))
                )
            else:
                for job in alike[:enough][: self._room][: self._left_of_limit(first)]:
                    self._add(job, PlannedSubmission([job.id], Spec.from_json(job.spec), job.lane))

    def _how_many(self, count: int, first: Ready, spec: Spec) -> int:
        """Return how many of this many tasks to submit as one native array.

        An array may be larger than a quota will ever allow, so each refusal halves it.
        """
        count = max(1, count >> first.deferrals)
        # The scheduler's own limit would not count the tasks that were submitted earlier.
        if (left := self._left_of_limit(first)) is not None and not (
            left == first.array_limit and self._cluster.limits_array(spec)
        ):
            count = min(count, left)
        return count if self._room is None else min(count, self._room)

    def _left_of_limit(self, task: Ready) -> int | None:
        """Return how many more tasks the array may have active, if it has a limit."""
        active = self._active[ArrayLimit(task.array_id, task.array_limit)]
        return max(task.array_limit - active, 0) if task.array_limit else None

    def _has_room(self) -> bool:
        return self._room is None or self._room > 0

    def _add(self, first: Ready, item: PlannedSubmission) -> None:
        self.planned.append(item)
        if self._room is not None:
            self._room -= len(item.ids)
        array = ArrayLimit(first.array_id, first.array_limit)
        self._active[array] += len(item.ids)
        self._close_if_full(array)

    def _close_if_full(self, array: ArrayLimit) -> None:
        if array.array_id and array.limit and self._active[array] >= array.limit:
            self._closed.add(array.array_id)
