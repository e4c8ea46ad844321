"""This module reads the health of each component, and the work that waits for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from tracker.context import Context
from tracker.core.public import ClusterHealth
from tracker.core.states import State
from tracker.schedulers.registry import Cluster
from tracker.store import components as stored
from tracker.store import leases, queries, reports


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterStatus:
    """A cluster's status is its health and the number of its live jobs."""

    name: str
    health: str
    error: str | None
    polled_at: datetime | None
    reached_at: datetime | None
    poll_seconds: float | None
    attended: bool
    """True if some process holds the cluster's lease."""
    jobs: Mapping[State, int]
    """The live jobs are counted by state."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceStatus:
    """A service's status is the health of a source or reporter, and its waiting reports."""

    kind: str
    """The kind is `source` or `reporter`."""
    name: str
    health: str
    error: str | None
    reached_at: datetime | None
    poll_seconds: float | None
    attended: bool
    waiting: int
    """This is the number of reports that wait to be delivered."""
    oldest: datetime | None


def services(context: Context) -> list[ServiceStatus]:
    """Return the status of each source and reporter that is configured or has reports waiting."""
    with context.database.read() as connection:
        healths = stored.health(connection)
        backlogs = reports.backlogs(connection)
        with_dead_reports = reports.targets_of_the_dead(connection)
        holders = leases.holders(connection)
    named = [*map(leases.for_source, context.sources), *map(leases.for_reporter, context.reporters)]
    found = []
    for lease in dict.fromkeys([*named, *backlogs]):
        kind, _, name = lease.partition(":")
        health, backlog = healths.get(lease, stored.Health()), backlogs.get(lease)
        has_given_up = health.error and lease in with_dead_reports
        is_idle = kind == "reporter" and not backlog and not has_given_up
        found.append(
            ServiceStatus(
                kind=kind,
                name=name,
                health="idle" if is_idle else health.word,
                error=None if is_idle else health.error,
                reached_at=health.reached_at,
                poll_seconds=health.poll_seconds,
                attended=lease in holders,
                waiting=backlog.waiting if backlog else 0,
                oldest=backlog.oldest if backlog else None,
            )
        )
    return found


def clusters(context: Context) -> list[ClusterStatus]:
    """Return the status of each cluster that is configured or has live jobs.

    If the settings name no cluster, every cluster that has been used counts as configured.
    """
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
                poll_seconds=health.poll_seconds,
                attended=leases.for_cluster(name) in holders,
                jobs={s: counts[name][s] for s in State if not s.ended},
            )
        )
    return found


def of_cluster(context: Context, cluster: Cluster) -> ClusterHealth:
    """Return one cluster's health in the form that the Python API gives it."""
    with context.database.read() as connection:
        health = stored.health_of(connection, cluster.name)
        holders = leases.holders(connection)
    return ClusterHealth(
        name=cluster.name,
        scheduler=cluster.settings.scheduler,
        health=health.word,
        error=health.error,
        polled_at=health.polled_at,
        reached_at=health.reached_at,
        attended=leases.for_cluster(cluster.name) in holders,
    )
