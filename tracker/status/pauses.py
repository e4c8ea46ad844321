"""This module says in words who paused a cluster or a source, and why."""

from collections.abc import Sequence
from datetime import datetime

from tracker.context import Context
from tracker.core.units import format_duration
from tracker.store import leases, pauses, queries
from tracker.store.pauses import Pause


def describe(full_name: str, pause: Pause, now: datetime) -> str:
    kind, _, name = full_name.partition(":")
    reason = f": {pause.reason.rstrip('.')}" if pause.reason else ""
    return (
        f"The {kind} {name} was paused by {pause.actor} {format_duration(now - pause.since)} ago"
        f"{reason}. To go on: `tracker resume --{kind} {name}`."
    )


def of_jobs(context: Context, ids: Sequence[int]) -> list[str]:
    """Return a sentence for each pause of these jobs' clusters and sources."""
    with context.database.read() as connection:
        current = pauses.current(connection)
        found = queries.get(connection, ids) if current else []
    names = {leases.for_cluster(job.cluster) for job in found}
    names |= {leases.for_source(job.source) for job in found}
    return [describe(name, current[name], context.now()) for name in sorted(names & current.keys())]
