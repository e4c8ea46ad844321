"""This module says which jobs' states may be out of date, because their cluster is not polled."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.public import Job, run_time
from tracker.core.states import WITH_SCHEDULER
from tracker.status import workers
from tracker.store import components, leases, sweep_tasks


@dataclass(frozen=True, slots=True)
class LastSeen:
    """This knows when each cluster last answered that has no daemon, or that gives no answer."""

    now: datetime
    by_cluster: Mapping[str, datetime]

    @classmethod
    def read(cls, context: Context) -> Self:
        with context.database.read() as connection:
            healths, holders = components.health(connection), leases.holders(connection)
        unwell = {lease for lease, worker in workers.statuses(context).items() if worker.since}
        polled = holders.keys() - unwell
        return cls(
            context.now(),
            {
                name: health.reached_at
                for name, health in healths.items()
                if health.reached_at
                and (health.unreachable or leases.for_cluster(name) not in polled)
            },
        )

    def of(self, job: Job | JobSnapshot) -> datetime | None:
        """Return when the scheduler last told of a job, or None if its state can be relied on."""
        seen = self.of_some(job.cluster, [job.state])
        return max(seen, job.started_at or seen) if seen else None

    def of_some(self, cluster: str, states: Iterable[str]) -> datetime | None:
        """Return the same for jobs of one cluster that are in these states."""
        return None if set(states).isdisjoint(WITH_SCHEDULER) else self.by_cluster.get(cluster)

    def of_sweeps(self, context: Context, sweep_ids: Sequence[int]) -> dict[int, datetime]:
        """Return the earliest such time for each sweep that has one, on whichever cluster."""
        with context.database.read() as connection:
            live = sweep_tasks.live_states(connection, sweep_ids, self.by_cluster)
        earliest: dict[int, datetime] = {}
        for sweep_id, cluster, state in live:
            if seen := self.of_some(cluster, [state]):
                earliest[sweep_id] = min(seen, earliest.get(sweep_id, seen))
        return earliest

    def run_time(self, job: Job) -> timedelta | None:
        """Return how long the job is known to have run. For a lost job, that is not known."""
        return run_time(job, self.of(job) or self.now)
