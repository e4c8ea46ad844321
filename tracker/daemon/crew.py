"""Takes the clusters' leases, and runs a worker for each on APScheduler, apart from the others."""

import logging
import os
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Self

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from tracker import log
from tracker.daemon.worker import Worker
from tracker.duties.context import Context, Shift
from tracker.processes import Process
from tracker.store import clusters, leases
from tracker.store.clusters import Health
from tracker.store.database import DatabaseError
from tracker.store.leases import Holder, Lease, Role

_RENEWAL_SECONDS = leases.TERM_SECONDS / 4
_CLAIM_SECONDS = 0.5
_GRACE_SECONDS = 3
"""How long a stop waits for a scheduler's command, before it cuts it short."""

# It would report each time that a pass is still running when the next is due, which is normal.
_apscheduler_log = logging.getLogger("tracker.apscheduler")
_apscheduler_log.setLevel(logging.ERROR)


class Crew:
    """Use it in a `with` block, and call `tick` several times a second from that thread.

    Only that thread talks to APScheduler: a job that did could deadlock its shutdown.
    """

    def __init__(
        self, context: Context, names: Collection[str], role: Role, passes: int | None = None
    ) -> None:
        self.holder = Holder.new(role, Process.of(os.getpid()), context.now())
        self.workers: dict[str, Worker] = {}
        self.taken: dict[str, Holder] = {}
        """The clusters that someone else is working on."""
        self._context = context
        self._names = names
        self._passes = passes
        self._leases: dict[str, Lease] = {}
        self._next_claim = 0.0
        self._stopping = threading.Event()
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            logger=_apscheduler_log,
            executors={"default": ThreadPoolExecutor(len(names) + 1)},
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 1},
        )

    def __enter__(self) -> Self:
        self._scheduler.add_job(self._renew, "interval", seconds=_RENEWAL_SECONDS)
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        with ExitStack() as aborts:
            for worker in self.workers.values():
                if not worker.resting.wait(deadline - time.monotonic()):
                    aborts.enter_context(worker.shift.cluster.shell.aborting())
            self._scheduler.shutdown(wait=True)
        try:
            leases.give_back(self._context.database, self.holder)
        except DatabaseError as error:  # They will run out by themselves.
            log.warning("leases_kept", error=error)

    def tick(self) -> None:
        with self._context.database.read() as connection:
            nudges = clusters.nudges(connection)
        for name in [name for name, worker in self.workers.items() if worker.deposed]:
            self._scheduler.remove_job(name)
            del self.workers[name], self._leases[name]
        if len(self._leases) < len(self._names) and time.monotonic() >= self._next_claim:
            self._claim()
        self._employ(nudges)
        for name, worker in self.workers.items():
            worker.nudges = nudges.get(name, 0)
        self._wake()

    def _claim(self) -> None:
        self._next_claim = time.monotonic() + _CLAIM_SECONDS
        database = self._context.database
        with database.read() as connection:
            holders = leases.holders(connection)
        self.taken = {}
        for name in (name for name in self._names if name not in self._leases):
            lease_name = leases.for_cluster(name)
            if lease_name in holders and holders[lease_name].id != self.holder.id:
                self.taken[name] = holders[lease_name]
            elif lease := leases.take(database, lease_name, self.holder):
                self._leases[name] = lease

    def _employ(self, nudges: Mapping[str, int]) -> None:
        """A scheduler that is neither configured nor was ever given a job is left in peace."""
        for name, lease in self._leases.items():
            if name in self.workers or not (
                name in self._context.config.clusters or name in nudges
            ):
                continue
            cluster = self._context.clusters[name]
            with self._context.database.read() as connection:
                last_poll = clusters.health(connection).get(name, Health()).polled_at
            shift = Shift(self._context, cluster, lease, self._stopping)
            worker = self.workers[name] = Worker(shift, last_poll, self._passes)
            seconds = cluster.settings.poll_interval.total_seconds()
            self._scheduler.add_job(worker.work, "interval", seconds=seconds, id=name)

    def _wake(self) -> None:
        """A wake-up is lost on a job that is still running; then the next tick repeats it."""
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            worker = self.workers.get(job.id)
            clock_was_set_back = job.next_run_time > now + job.trigger.interval * 2
            if clock_was_set_back or (worker and worker.resting.is_set() and worker.is_due()):
                job.modify(next_run_time=now)

    def _renew(self) -> None:
        try:
            leases.renew(self._context.database, self.holder)
        except DatabaseError as error:
            log.warning("renewal_failed", error=error)
