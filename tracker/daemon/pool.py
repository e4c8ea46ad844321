"""Takes the leases, and runs a worker for each of them on APScheduler, in a thread of its own."""

import logging
import os
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Self

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from tracker.context import ClusterSession, Context
from tracker.daemon.clock import ClockWatch
from tracker.daemon.cluster_worker import ClusterWorker
from tracker.daemon.workers import (
    AdmissionWorker,
    ReporterWorker,
    SourceWorker,
    VerificationWorker,
    Worker,
)
from tracker.schedulers.base import QueryFailedError
from tracker.store import components, leases
from tracker.store.database import DatabaseError
from tracker.store.leases import Holder, Lease, Role
from tracker.system import log
from tracker.system.processes import Process

_RENEWAL_SECONDS = leases.TERM_SECONDS / 4
_CLAIM_SECONDS = 0.5
_GRACE_SECONDS = 3
"""How long a shutdown waits for a running command or request before it cuts that short."""

# APScheduler warns whenever a pass is still running when the next is due, which is normal here.
_apscheduler_log = logging.getLogger("tracker.apscheduler")
_apscheduler_log.setLevel(logging.ERROR)


class WorkerPool:
    """The workers of one process. Use it in a `with` block, and call `tick` several times a second.

    Only the thread that calls `tick` uses APScheduler, because a worker that did so could deadlock
    its shutdown.
    """

    def __init__(
        self,
        context: Context,
        role: Role,
        *,
        cluster_names: Collection[str],
        source_names: Collection[str] = (),
        passes: int | None = None,
    ) -> None:
        self.holder = Holder.new(role, Process.of(os.getpid()), context.now())
        self.workers: dict[str, Worker] = {}
        """The running workers, by the name of their lease."""
        self.taken: dict[str, Holder] = {}
        """The leases that another process holds."""
        self.finished = False
        """True once every worker has made the number of passes that was asked for."""
        self._context = context
        self._clusters = {leases.for_cluster(name): name for name in cluster_names}
        self._sources = {leases.for_source(name): name for name in source_names}
        self._reporters = {leases.for_reporter(name): it for name, it in context.reporters.items()}
        self._names = [leases.ADMISSION, *self._sources, *self._clusters, *self._reporters]
        self._names.append(leases.VERIFICATION)
        self._passes = passes
        self._leases: dict[str, Lease] = {}
        self._next_claim = self._next_lease_check = 0.0
        self._clock = ClockWatch(context)
        self._stopping = threading.Event()
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            logger=_apscheduler_log,
            # Each worker keeps to one thread, because malloc holds on to a large poll's memory in
            # every thread that has made one.
            executors={"default": ThreadPoolExecutor(2)}
            | {name: ThreadPoolExecutor(1) for name in self._names},
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 1},
        )

    def __enter__(self) -> Self:
        self._scheduler.add_job(self._renew, "interval", seconds=_RENEWAL_SECONDS)
        self._scheduler.add_job(self._end_stalled_writes, "interval", seconds=_RENEWAL_SECONDS)
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        with ExitStack() as aborts:
            if not all(w.idle.wait(deadline - time.monotonic()) for w in self.workers.values()):
                for worker in self.workers.values():
                    aborts.enter_context(worker.aborting())
            self._scheduler.shutdown(wait=True)
        try:
            leases.give_back(self._context.database, self.holder)
        except DatabaseError as error:  # The leases will expire by themselves.
            log.warning("leases_kept", error=error)

    def tick(self) -> None:
        """Take the free leases, start their workers, and run those that have work to do."""
        if self._clock.check():
            self._renew()  # On SQLite, the leases expire by the clock that has jumped.
            for worker in self.workers.values():
                worker.reset_timers()
        self._drop_lost_leases()
        if len(self._leases) < len(self._names) and time.monotonic() >= self._next_claim:
            self._claim()
        # Completed passes are noted before the wake-ups are read, so that none that they left is
        # missed.
        admission_worker = self.workers.get(leases.ADMISSION)
        have_made_a_pass = all(
            name in self.workers and self.workers[name].passes
            for name in self._leases.keys() & {leases.ADMISSION, *self._sources}
        )
        others = [worker.finished for worker in self.workers.values()]
        with self._context.database.read() as connection:
            wakeups = components.wakeups(connection)

        for name, worker in self.workers.items():
            worker.wakeups = wakeups.get(self._clusters.get(name, name), 0)
        # With a set number of passes, the clusters start only after the sources and admission have
        # made one, so that the jobs which those find are submitted too.
        admitted = have_made_a_pass and (admission_worker is None or admission_worker.finished)
        for name in [name for name in self._leases if name not in self.workers]:
            if self._passes is None or name not in self._clusters or admitted:
                self._start_worker(name, wakeups)
        self.finished = admitted and all(others) and all(w.finished for w in self.workers.values())
        self._wake()

    @property
    def has_reported(self) -> bool:
        """Return whether, at the last tick, none of our reporters had a report that was due."""
        return all(w.finished for name, w in self.workers.items() if name in self._reporters)

    def _drop_lost_leases(self) -> None:
        """Stop the workers whose leases were taken over.

        An idle one would not notice until it wrote.
        """
        if time.monotonic() >= self._next_lease_check:
            self._next_lease_check = time.monotonic() + _RENEWAL_SECONDS
            with self._context.database.read() as connection:
                lost = self._leases.keys() - leases.held_by(connection, self.holder)
            for name in lost:
                if name in self.workers:
                    self.workers[name].mark_lease_lost()
                else:
                    del self._leases[name]
        for name, worker in list(self.workers.items()):
            if worker.lease_lost and worker.idle.is_set():
                self._scheduler.remove_job(name)
                del self.workers[name], self._leases[name]

    def _claim(self) -> None:
        """Take each lease that we want and that no other process holds."""
        self._next_claim = time.monotonic() + _CLAIM_SECONDS
        database = self._context.database
        with database.read() as connection:
            holders = leases.holders(connection)
        self.taken = {}
        for name in [name for name in self._names if name not in self._leases]:
            if name in holders and holders[name].id != self.holder.id:
                self.taken[name] = holders[name]
            elif lease := leases.take(database, name, self.holder):
                self._leases[name] = lease
        for name, cluster in self._clusters.items():
            if name in self.taken and not self.taken[name].process.is_here:
                # The lease's holder meets the same error, and reports it.
                with suppress(QueryFailedError):
                    self._context.clusters[cluster].maintain()

    def _start_worker(self, name: str, wakeups: Mapping[str, int]) -> None:
        context, lease = self._context, self._leases[name]
        worker: Worker
        if name == leases.ADMISSION:
            worker = AdmissionWorker(context, lease)
        elif name == leases.VERIFICATION:
            worker = VerificationWorker(context, lease, self._stopping)
        elif name in self._reporters:
            worker = ReporterWorker(context, lease, self._reporters[name], self._stopping)
        elif name in self._sources:
            source = context.sources[self._sources[name]]
            worker = SourceWorker(context, lease, source, self._passes, self._stopping)
        elif (cluster := self._clusters[name]) in context.config.clusters or cluster in wakeups:
            with context.database.read() as connection:
                last_poll = components.health_of(connection, cluster).polled_at
            session = ClusterSession(context, context.clusters[cluster], lease, self._stopping)
            worker = ClusterWorker(session, last_poll, self._passes)
        else:
            return  # This scheduler is not configured, and was never given a job.
        worker.wakeups = wakeups.get(self._clusters.get(name, name), 0)
        self.workers[name] = worker
        seconds = worker.interval.total_seconds()
        self._scheduler.add_job(worker.work, "interval", seconds=seconds, id=name, executor=name)

    def _wake(self) -> None:
        """Tell APScheduler to run each worker that is due.

        APScheduler ignores that for a worker that is still running, so the next tick repeats it.
        """
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            worker = self.workers.get(job.id)
            clock_was_set_back = job.next_run_time > now + job.trigger.interval * 2
            if clock_was_set_back or (worker and worker.idle.is_set() and worker.is_due()):
                job.modify(next_run_time=now)

    def _renew(self) -> None:
        try:
            leases.renew(self._context.database, self.holder)
        except DatabaseError as error:
            log.warning("renewal_failed", error=error)

    def _end_stalled_writes(self) -> None:
        """End stalled writes.

        This is separate from the renewal, which such a write may be blocking.
        """
        with suppress(DatabaseError):  # The renewal reports an outage.
            self._context.database.end_stalled_writes()
