"""This module says which jobs' states may be out of date, because their cluster is not polled."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.public import Job, run_time
from tracker.core.states import State
from tracker.status import workers
from tracker.store import components, leases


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
        seen = self.by_cluster.get(job.cluster)
        if seen is None or job.state.ended or job.state is State.PENDING:
            return None
        return max(seen, job.started_at or seen)

    def run_time(self, job: Job) -> timedelta | None:
        """Return how long the job is known to have run. For a lost job, that is not known."""
        return run_time(job, self.of(job) or self.now)
