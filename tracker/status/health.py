"""This module reads the health of each component, and the work that waits for it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.public import ClusterHealth
from tracker.core.states import State, Step, Trouble
from tracker.schedulers.registry import Cluster
from tracker.status import workers
from tracker.store import components as stored
from tracker.store import faults, leases, pauses, queries, reports
from tracker.store.pauses import Pause

_UNREACHABLE = "unreachable"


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
    skipped: int
    """This many of its jobs were skipped at their last try, because of a fault."""
    passed_at: datetime | None
    pass_error: str | None
    """This is the error of the worker's last pass, if that failed."""
    paused: Pause | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceStatus:
    """A service's status is the health of a source or reporter, and its waiting reports."""

    kind: str
    """The kind is `source` or `reporter`, or `worker` for admission and verification."""
    name: str
    health: str
    error: str | None
    reached_at: datetime | None
    poll_seconds: float | None
    attended: bool
    waiting: int
    """This is the number of reports that wait to be delivered."""
    oldest: datetime | None
    passed_at: datetime | None
    pass_error: str | None
    paused: Pause | None
    trouble: Trouble | None = None


def services(context: Context) -> list[ServiceStatus]:
    """Return the status of each source and reporter that is configured or has reports waiting.

    The workers for admission and verification are included only while they are unhealthy.
    """
    with context.database.read() as connection:
        healths = stored.health(connection)
        backlogs = reports.backlogs(connection)
        with_dead_reports = reports.targets_of_the_dead(connection)
        holders = leases.holders(connection)
        paused = pauses.current(connection)
    named = [*map(leases.for_source, context.sources), *map(leases.for_reporter, context.reporters)]
    found, of_workers = [], workers.statuses(context)
    unhealthy = [lease for lease, w in of_workers.items() if w.kind == "worker" and w.since]
    for lease in dict.fromkeys([*named, *backlogs, *unhealthy]):
        (kind, name), worker = workers.kind_and_name(lease), of_workers.get(lease)
        health, backlog = healths.get(lease, stored.Health()), backlogs.get(lease)
        has_given_up = health.error and lease in with_dead_reports
        is_idle = kind == "reporter" and not backlog and not has_given_up
        found.append(
            ServiceStatus(
                kind=kind,
                name=name,
                health=_word(worker, "idle" if is_idle else health.word),
                error=None if is_idle else health.error,
                reached_at=health.reached_at,
                poll_seconds=health.poll_seconds,
                attended=lease in holders,
                waiting=backlog.waiting if backlog else 0,
                oldest=backlog.oldest if backlog else None,
                passed_at=worker.passed_at if worker else None,
                pass_error=worker.error if worker else None,
                paused=paused.get(lease),
                trouble=health.trouble,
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
        skipped = Counter(f.cluster for f in _skips(connection))
        paused = pauses.current(connection)
    found, of_workers = [], workers.statuses(context)
    used = [n for n in context.clusters if n in healths or leases.for_cluster(n) in paused]
    for name in sorted({*(context.config.clusters or used), *counts}):
        health = healths.get(name, stored.Health())
        logged_out = context.host_of(name).login_problem()  # No poll need have failed for it yet.
        worker = of_workers.get(leases.for_cluster(name))
        found.append(
            ClusterStatus(
                name=name,
                health=_UNREACHABLE if logged_out else _cluster_word(worker, health, skipped[name]),
                error=logged_out or health.error,
                polled_at=health.polled_at,
                reached_at=health.reached_at,
                poll_seconds=health.poll_seconds,
                attended=leases.for_cluster(name) in holders,
                jobs={s: counts[name][s] for s in State if not s.ended},
                skipped=skipped[name],
                passed_at=worker.passed_at if worker else None,
                pass_error=worker.error if worker else None,
                paused=paused.get(leases.for_cluster(name)),
            )
        )
    return found


def of_cluster(context: Context, cluster: Cluster) -> ClusterHealth:
    """Return one cluster's health in the form that the Python API gives it."""
    with context.database.read() as connection:
        health = stored.health_of(connection, cluster.name)
        holders = leases.holders(connection)
        paused = pauses.current(connection)
        skipped = [fault for fault in _skips(connection) if fault.cluster == cluster.name]
    logged_out = cluster.host.login_problem()
    lease = leases.for_cluster(cluster.name)
    worker = workers.statuses(context).get(lease)
    first_skip = next((f"job {fault.job_id} was skipped: {fault.error}" for fault in skipped), None)
    return ClusterHealth(
        name=cluster.name,
        scheduler=cluster.settings.scheduler,
        health=_UNREACHABLE if logged_out else _cluster_word(worker, health, len(skipped)),
        error=logged_out or (worker and worker.error) or health.error or first_skip,
        polled_at=health.polled_at,
        reached_at=health.reached_at,
        attended=lease in holders,
        paused=lease in paused,
    )


def _skips(connection: sa.Connection) -> list[faults.Fault]:
    return [fault for fault in faults.current(connection) if fault.step is not Step.QUOTA]


def _cluster_word(worker: workers.WorkerStatus | None, health: stored.Health, skipped: int) -> str:
    return _word(worker, "degraded" if skipped and not health.unreachable else health.word)


def _word(worker: workers.WorkerStatus | None, otherwise: str) -> str:
    """Return the worker's health if that is bad, since the component's own is then out of date."""
    return worker.health if worker and worker.since else otherwise
