"""This module gathers the data for the overview page and the metrics.

That is the health of each component, the live and stuck jobs, the outbox, and counts of ended jobs
over time. Other people may see the data, so every message is redacted.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from tracker.context import Context
from tracker.core.states import State
from tracker.status import health, stuck
from tracker.status.findings import Stuck
from tracker.status.redaction import redact
from tracker.store import counts, leases, outbox
from tracker.store.outbox import Backlog
from tracker.store.pauses import Pause

_FALLBACK_MESSAGES = {
    "unreachable": "the last request to it failed",
    "lost": "its end is unknown",
}
"""These are shown, by cause, for a stuck job whose message is redacted completely."""
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True, kw_only=True)
class ComponentHealth:
    """A component's health is that of one cluster, source or reporter, with its error redacted."""

    kind: str
    """The kind is `cluster`, `source`, `reporter` or `worker`."""
    name: str
    health: str
    """The health dates from the last time that a process worked on the component."""
    error: str | None
    attended: bool
    reached_at: datetime | None
    poll_seconds: float | None
    paused: Pause | None

    @property
    def is_failing(self) -> bool:
        return self.health in ("unreachable", "degraded", "failing", "stalled")


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """A summary describes the whole tracker at one moment."""

    at: datetime
    daemons: int
    components: Sequence[ComponentHealth]
    live: Mapping[str, Counter[State]]
    """The live jobs are counted by state, for each cluster that is configured or ever had a job."""
    outbox: Mapping[str, Backlog | None]
    """The outbox has an entry for each target, which is None if no effect waits for it."""
    stuck: Sequence[Stuck]


def summarize(context: Context) -> Summary:
    now, clusters, services = context.now(), health.clusters(context), health.services(context)
    live = {cluster.name: Counter(cluster.jobs) for cluster in clusters}
    with context.database.read() as connection:
        for name in counts.clusters(connection, ended=True):
            live.setdefault(name, Counter())
        waiting = outbox.backlogs(connection)
    targets = [*map(outbox.target_of, live), *map(leases.for_reporter, context.reporters), *waiting]
    return Summary(
        at=now,
        daemons=daemons_at_work(context),
        components=[
            *(_component_health("cluster", c) for c in clusters),
            *(_component_health(s.kind, s) for s in services),
        ],
        live=live,
        outbox={target: waiting.get(target) for target in targets},
        stuck=list(map(_redact_stuck, stuck.find(context))),
    )


def daemons_at_work(context: Context) -> int:
    """Count the daemons that hold a lease.

    A frozen daemon's leases expire, so it is not counted.
    """
    with context.database.read() as connection:
        return len(
            {holder.id for holder in leases.holders(connection).values() if holder.role == "daemon"}
        )


@dataclass(frozen=True, slots=True)
class Period:
    """A period counts, by state, the jobs that ended in one interval of time."""

    start: datetime
    ended: Counter[State]


def totals(context: Context) -> dict[str, Counter[State]]:
    """Count all the ended jobs, by cluster and then by state."""
    with context.database.read() as connection:
        clusters = counts.clusters(connection, ended=True)
        return {name: counts.ended(connection, name) for name in clusters}


def over_time(context: Context, length: timedelta, step: timedelta) -> list[Period]:
    """Count the jobs that ended in each `step` of the last `length` of time, oldest period first.

    The periods begin at round times in UTC, so the last one is not over yet.
    """
    start = start_of_periods(context.now(), length, step)
    edges = [start + step * number for number in range(length // step + 1)]
    with context.database.read() as connection:
        clusters = list(counts.clusters(connection, ended=True))
        return list(map(Period, edges, counts.ended_between(connection, clusters, edges)))


def start_of_periods(now: datetime, length: timedelta, step: timedelta) -> datetime:
    """Return when the first period of `over_time` begins."""
    return now - (now - _EPOCH) % step + step - length


def _component_health(
    kind: str, status: health.ClusterStatus | health.ServiceStatus
) -> ComponentHealth:
    return ComponentHealth(
        kind=kind,
        name=status.name,
        health=status.health,
        error=redact(status.pass_error or status.error),
        attended=status.attended,
        reached_at=status.reached_at,
        poll_seconds=status.poll_seconds,
        paused=status.paused,
    )


def _redact_stuck(item: Stuck) -> Stuck:
    return replace(item, said=redact(item.said) or _FALLBACK_MESSAGES.get(item.cause))
