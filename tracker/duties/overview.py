"""How each cluster is, and what it has to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from tracker.core.states import State
from tracker.duties.context import Context
from tracker.store import clusters as stored
from tracker.store import leases, queries


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterStatus:
    name: str
    health: str
    error: str | None
    polled_at: datetime | None
    reached_at: datetime | None
    attended: bool
    """Some process holds its lease."""
    jobs: Mapping[State, int]
    """The live ones."""


def clusters(context: Context) -> list[ClusterStatus]:
    """Those that are configured or have live jobs; with none configured, all that were used."""
    with context.database.read() as connection:
        healths = stored.health(connection)
        counts = queries.live_counts(connection)
        holders = leases.holders(connection)
    found = []
    used = healths.keys() & context.clusters.keys()
    for name in sorted({*(context.config.clusters or used), *counts}):
        health = healths.get(name, stored.Health())
        found.append(
            ClusterStatus(
                name=name,
                health=health.word,
                error=health.error,
                polled_at=health.polled_at,
                reached_at=health.reached_at,
                attended=leases.for_cluster(name) in holders,
                jobs={s: counts[name][s] for s in State if not s.ended},
            )
        )
    return found
