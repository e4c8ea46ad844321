"""Judges each worker by the age of its last pass, and by how long its passes have been failing."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from tracker.context import Context
from tracker.core.units import format_duration
from tracker.store import components, leases
from tracker.store.components import Passes

DEFAULT_STUCK_AFTER = timedelta(minutes=5)
"""This applies to the jobs of a cluster that is no longer in the settings."""
_SHORTEST_STALL = timedelta(minutes=1)
"""A pass over very many jobs may take this long, however short `stuck_after` is."""
_OWN_NAMES = {
    leases.ADMISSION: "admission",
    leases.VERIFICATION: "verification",
    leases.USAGE: "usage",
    leases.TRANSFERS: "transfers",
    leases.STORING: "storing a large submission",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerStatus:
    """How the passes of one lease's worker are going."""

    kind: str
    """The kind is `cluster`, `source` or `reporter`, or `worker` for one that serves them all."""
    name: str
    health: Literal["ok", "failing", "stalled"]
    """A failing worker's last pass ended in an error. A stalled one's has not ended at all."""
    since: datetime | None
    """When the passes began to fail, or when the one that has not ended was due."""
    needs_a_person: bool
    passed_at: datetime | None
    error: str | None

    def describe(self, now: datetime) -> str:
        """Say what is wrong with the worker, in words that are safe to show to anyone."""
        length = format_duration(now - (self.since or now))
        if self.health == "stalled":
            return f"a pass that was due {length} ago has not ended"
        return f"every pass has failed for {length}"


def statuses(context: Context) -> dict[str, WorkerStatus]:
    """Return, by lease, the status of each worker that has run and is configured or running."""
    with context.database.read() as connection:
        passes, healths = components.passes(connection), components.health(connection)
        holders = leases.holders(connection)
    configured = {
        *_OWN_NAMES,
        *map(leases.for_cluster, context.clusters),
        *map(leases.for_source, context.sources),
        *map(leases.for_reporter, context.reporters),
    }
    found = {}
    for lease in sorted(configured | holders.keys()):
        row = components.row_of(lease)
        if row in passes and (due_at := passes[row].due_at):
            # A long pass that still polls or delivers is making progress.
            signs = (due_at, healths[row].polled_at)
            heard = max(holders[lease].since, *filter(None, signs)) if lease in holders else None
            found[lease] = _judge(context, lease, passes[row], heard)
    return found


def kind_and_name(lease: str) -> tuple[str, str]:
    kind, _, name = lease.partition(":")
    return ("worker", _OWN_NAMES[lease]) if lease in _OWN_NAMES else (kind, name)


def stuck_after(context: Context, cluster: str | None) -> timedelta:
    """Return a cluster's `stuck_after`. Work that serves all clusters has the shortest of them."""
    if cluster is None:
        return min(stuck_after(context, name) for name in context.clusters)
    found = context.clusters.get(cluster)
    return found.settings.stuck_threshold if found else DEFAULT_STUCK_AFTER


def _judge(context: Context, lease: str, passes: Passes, due_at: datetime | None) -> WorkerStatus:
    """Judge one worker. `due_at` is None if no process holds its lease."""
    kind, name = kind_and_name(lease)
    now = context.now()

    def is_long_ago(time: datetime | None) -> bool:
        """Compare with `stuck_after`, which loads adapters, so a healthy worker does without it."""
        cluster = name if kind == "cluster" else None
        return time is not None and now - time >= stuck_after(context, cluster)

    is_stalled = due_at is not None and now - due_at >= _SHORTEST_STALL and is_long_ago(due_at)
    since = due_at if is_stalled else passes.failing_since
    return WorkerStatus(
        kind=kind,
        name=name,
        health="stalled" if is_stalled else "failing" if since else "ok",
        since=since,
        needs_a_person=is_long_ago(since),
        passed_at=passes.passed_at,
        error=passes.pass_error if passes.failing_since else None,
    )
