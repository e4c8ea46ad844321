"""Has a cluster polled at once, by the process that works on it or else by this one."""

import time

from tracker.context import Context
from tracker.core.errors import TrackerError, WaitTimeoutError
from tracker.core.units import format_duration
from tracker.daemon.pool import WorkerPool
from tracker.daemon.waiting import Patience
from tracker.status import health
from tracker.store import components, leases

_TICK_SECONDS = 0.05


def poll_now(context: Context, cluster: str, patience: Patience) -> None:
    """Return once a poll that began after this call is over, whether or not it got an answer.

    If this process does the work, it makes a whole pass, and so sends what waits to be sent.
    """
    asked_at = context.now()

    def has_been_polled() -> bool:
        with context.database.read() as connection:
            polled_at = components.health_of(connection, cluster).polled_at
        return polled_at is not None and polled_at >= asked_at

    with context.database.write() as connection:
        components.wake(connection, [cluster, components.polls_of(cluster)])
    lease = leases.for_cluster(cluster)
    with WorkerPool(context, "command", cluster_names=[cluster], passes=1) as pool:
        while not patience.has_run_out:
            patience.check()
            pool.tick()
            if pool.finished and lease in pool.workers:
                if not has_been_polled():
                    cause = health.of_cluster(context, context.clusters[cluster]).error
                    raise TrackerError(f"{cluster} could not be polled: {cause}")
                return
            if lease in pool.leases.taken and has_been_polled():
                return
            time.sleep(_TICK_SECONDS)
    if patience.timeout is not None and not has_been_polled():
        waited = format_duration(patience.timeout)
        raise WaitTimeoutError(f"gave up waiting after {waited}; {cluster} has not been polled")
