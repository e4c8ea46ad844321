"""Chooses what to submit next, within the cluster's limit and each array's."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tracker.context import Context
from tracker.core.spec import Spec
from tracker.schedulers.registry import Cluster
from tracker.store import pending
from tracker.store.pending import Share


class Bundle(NamedTuple):
    """One submission: a job, or those tasks of a native array that are ready."""

    ids: Sequence[int]
    spec: Spec
    lane: str
    limit: int | None = None
    """How many of the tasks the scheduler is to run at once."""


def plan(context: Context, cluster: Cluster, most: int) -> list[Bundle]:
    """Oldest first, from at most so many rows."""
    now, native = context.now(), cluster.variables.task is not None
    with context.database.read() as connection:
        oldest, most_active = (
            pending.ready(connection, cluster.name, now, most),
            cluster.settings.max_active,
        )
        active: Counter[Share] = Counter()
        room = None
        if oldest and (most_active or any(job.array_limit for job in oldest)):  # Counting is slow.
            active = pending.active(connection, cluster.name)
            room = most_active - active.total() if most_active else None
            active -= pending.held_tasks(connection, cluster.name)
        full = {a.array_id for a, n in active.items() if a.array_id and a.limit and n >= a.limit}

        bundles: list[Bundle] = []
        for job in pending.ready(connection, cluster.name, now, most, full) if full else oldest:
            if job.array_id in full or (room is not None and room <= 0):
                continue
            share, ids, limit = Share(job.array_id, job.array_limit), [job.id], None
            if job.array_id and native:
                ids = list(pending.ready_like(connection, cluster.name, now, job))
                # An array may be larger than a quota will ever allow, so each refusal halves it.
                ids = ids[: max(1, len(ids) >> job.deferrals)]
                if share.limit and active[share]:  # The scheduler would not count those others.
                    ids = ids[: share.limit - active[share]]
                limit = share.limit
            ids = ids[:room]
            bundles.append(Bundle(ids, Spec.from_json(job.spec), job.lane, limit))
            room = None if room is None else room - len(ids)
            active[share] += len(ids)
            if job.array_id and (native or (share.limit and active[share] >= share.limit)):
                full.add(job.array_id)
        return bundles
