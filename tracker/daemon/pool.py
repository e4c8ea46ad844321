"""Runs a worker for each lease on APScheduler, in a thread of its own, with the latest settings."""

import logging
import math
import os
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Self

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from tracker.config import Config
from tracker.context import Context
from tracker.daemon.clock import ClockWatch
from tracker.daemon.executor import WorkerExecutor
from tracker.daemon.lease_keeper import RENEWAL_SECONDS, LeaseKeeper
from tracker.daemon.running_worker import RunningWorker
from tracker.daemon.state_files import StateFiles
from tracker.daemon.workers import Worker
from tracker.reconfigure import locations
from tracker.reconfigure.watch import SettingsWatch
from tracker.schedulers.base import QueryFailedError
from tracker.store import components, leases
from tracker.store.leases import Holder, Role
from tracker.system import log
from tracker.system.processes import Process

_CLAIM_SECONDS = 0.5
_STOP_CHECK_SECONDS = 0.01
_STOP_SECONDS = 15
_BEFORE_SUBMISSION = (leases.ADMISSION, leases.TRANSFERS)
_SHORTEST_PAUSE_SECONDS = 0.005

# APScheduler warns whenever a pass is still running when the next is due, which is normal here.
_apscheduler_log = logging.getLogger("tracker.apscheduler")
_apscheduler_log.setLevel(logging.ERROR)


class WorkerPool:
    """The workers of one process. Use it in a `with` block, and call `tick` several times a second.

    It works on the clusters and sources that are named. Without `cluster_names`, it works on all
    that the settings have. With `asks_commands`, it has waiting commands give it their leases.

    Only the thread that calls `tick` uses APScheduler, because a worker that did so could deadlock
    its shutdown.
    """

    def __init__(
        self,
        context: Context,
        role: Role,
        *,
        cluster_names: Collection[str] | None = None,
        source_names: Collection[str] = (),
        passes: int | None = None,
        asks_commands: bool = False,
    ) -> None:
        holder = Holder.new(role, Process.of(os.getpid()), context.now())
        self.leases = LeaseKeeper(context.database, holder, asks_commands=asks_commands)
        self.settings = SettingsWatch(context, needed=cluster_names, is_daemon=role == "daemon")
        self.context = self.settings.context
        """The context that new workers are given."""
        self.finished = False
        """True once every worker has made the number of passes that was asked for."""
        self._cluster_names, self._source_names, self._passes = cluster_names, source_names, passes
        self._running: dict[str, RunningWorker] = {}
        self._callers_context = self.context
        self._replaced: list[Context] = []
        self._next_claim = self._next_lease_check = 0.0
        self._clock = ClockWatch(context)
        self._state_files = StateFiles(context.config)
        self._executors: set[str] = set()
        self._has_worked = threading.Event()
        self._due_at = math.inf
        """When a worker must next be run, by the monotonic clock."""
        self._scheduler = BackgroundScheduler(
            timezone="UTC",
            logger=_apscheduler_log,
            executors={"default": ThreadPoolExecutor(2)},
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 1},
        )

    def __enter__(self) -> Self:
        for duty in (self.leases.renew, self.leases.end_stalled_writes):
            self._scheduler.add_job(duty, "interval", seconds=RENEWAL_SECONDS)
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        for running in self._running.values():
            running.stop(abort=True)
        self._wait_for_workers()
        self._scheduler.shutdown(wait=True)
        if not self._state_files.missing():
            self.leases.give_all_back()
        self._state_files.close()
        for context in (*self._replaced, self.context, self.settings.context):
            if context is not self._callers_context:
                context.components.close()

    @property
    def workers(self) -> dict[str, Worker]:
        """Return the running workers, by the name of their lease."""
        return {name: running.worker for name, running in self._running.items()}

    @property
    def has_reported(self) -> bool:
        """Return whether, at the last tick, none of our reporters had a report that was due."""
        return not self._is_changing() and all(
            worker.finished for name, worker in self.workers.items() if _kind(name) == "reporter"
        )

    def tick(self) -> None:
        """Take the free leases, start their workers, and run those that have work to do.

        Raise `TrackerError` if the state folder or the database file has been deleted.
        """
        self._has_worked.clear()
        self._due_at = math.inf
        self._state_files.require()
        if self._clock.check():
            self.leases.renew()  # On SQLite, the leases expire by the clock that has jumped.
            for worker in self.workers.values():
                worker.reset_timers()
        if self.leases.held or self.leases.holder.role == "daemon":
            self._take_up_settings()
        self._drop_lost_leases()
        if time.monotonic() >= self._next_claim:
            self._claim()
        self._remove_stopped_workers()
        if self.leases.held:
            self._start_and_wake()
        else:
            self.finished = True

    def pause(self, seconds: float) -> None:
        """Sleep between two ticks, but only until a worker is due, or may have woken another."""
        due_in = max(self._due_at - time.monotonic(), _SHORTEST_PAUSE_SECONDS)
        self._has_worked.wait(min(seconds, due_in))

    def _run(self, running: RunningWorker) -> None:
        if running.work():
            self._has_worked.set()

    def _wait_for_workers(self) -> None:
        """Wait for the workers to stop, but leave one behind that hangs in a system call.

        Should it wake up later, it has no lease, so its writes are refused.
        """
        deadline = time.monotonic() + _STOP_SECONDS
        while busy := [name for name, each in self._running.items() if not each.has_stopped()]:
            if time.monotonic() > deadline:
                log.warning("workers_left_behind", leases=" ".join(busy))
                return
            time.sleep(_STOP_CHECK_SECONDS)

    def _wanted(self) -> list[str]:
        """Return the names of the leases that we would like to hold."""
        context, sources, clusters = self.context, self._source_names, self._cluster_names
        if clusters is None:
            sources, clusters = context.sources, context.clusters
        return [
            leases.ADMISSION,
            *(leases.for_source(name) for name in context.sources if name in sources),
            *(leases.for_cluster(name) for name in context.clusters if name in clusters),
            *map(leases.for_reporter, context.reporters),
            leases.VERIFICATION,
            # A command would have to wait for a query of usage before it could exit.
            *([leases.USAGE] if self.leases.holder.role == "daemon" else []),
            leases.TRANSFERS,
        ]

    def _take_up_settings(self) -> None:
        """If the settings have changed, stop every worker, so that a new one takes its place.

        What a worker is running is cut short only if its own component has changed.
        """
        old, self.context = self.context, self.settings.refresh()
        if self.context is not old:
            self._replaced.append(old)
            self._next_claim = 0
            for name, running in self._running.items():
                running.stop(abort=_table(old.config, name) != _table(self.context.config, name))

    def _is_changing(self) -> bool:
        """Return whether a worker is about to be replaced."""
        is_stopping = any(running.is_stopping for running in self._running.values())
        return is_stopping or self.context is not self.settings.context

    def _drop_lost_leases(self) -> None:
        """Stop the workers whose leases were taken over.

        An idle one would not notice until it wrote.
        """
        if self.leases.held and time.monotonic() >= self._next_lease_check:
            self._next_lease_check = time.monotonic() + RENEWAL_SECONDS
            for name in self.leases.lost():
                if name in self._running:
                    self._running[name].worker.mark_lease_lost()
                else:
                    del self.leases.held[name]
        for running in self._running.values():
            if running.worker.lease_lost:
                running.stop(abort=False)

    def _claim(self) -> None:
        """Take each wanted lease that is free, and stop the workers whose leases are asked for."""
        self._next_claim = time.monotonic() + _CLAIM_SECONDS
        keeper = self.leases
        has_all = keeper.held.keys() >= set(self._wanted()) and not keeper.taken
        if has_all and keeper.holder.role == "daemon":
            return
        if (free := keeper.look(self._wanted())) and not keeper.held:
            # A command that has only waited so far has not kept its settings up to date.
            self._take_up_settings()
            free = keeper.look(self._wanted())
            locations.claim_state_folder(self.context)
        keeper.take(free)
        for name in keeper.asked_for & self._running.keys():
            self._running[name].stop(abort=True)
        for name, holder in keeper.taken.items():
            if _kind(name) == "cluster" and not holder.process.is_here:
                # The lease's holder meets the same error, and reports it.
                with suppress(QueryFailedError):
                    self.context.clusters[_component(name)].maintain()

    def _remove_stopped_workers(self) -> None:
        """Remove the workers that have stopped, and let go of what only they were using."""
        for name, running in list(self._running.items()):
            if running.has_stopped():
                self._scheduler.remove_job(name)
                del self._running[name]
                if running.worker.lease_lost:
                    del self.leases.held[name]
        to_keep = set(self._wanted()) - self.leases.asked_for
        for name in self.leases.held.keys() - self._running.keys() - to_keep:
            self.leases.give_back(name)
        for context in list(self._replaced):
            if all(worker.context is not context for worker in self.workers.values()):
                self._replaced.remove(context)
                # A program that uses the API goes on with its own context after the wait.
                if context is not self._callers_context or self.leases.holder.role == "daemon":
                    context.components.close()

    def _start_and_wake(self) -> None:
        # Completed passes are noted before the wake-ups are read, so that none that they left is
        # missed.
        workers = self.workers
        before_submission = [workers[name] for name in _BEFORE_SUBMISSION if name in workers]
        have_made_a_pass = all(
            name in workers and workers[name].passes and not self._running[name].is_stopping
            for name in self.leases.held
            if name in _BEFORE_SUBMISSION or _kind(name) == "source"
        )
        others = [worker.finished for worker in workers.values()]
        with self.context.database.read() as connection:
            wakeups = components.wakeups(connection)

        for worker in workers.values():
            worker.note_wakeups(wakeups)
        # With a set number of passes, the clusters start only after the sources, admission and the
        # uploads have made one, so that the jobs which those pass on are submitted too.
        admitted = have_made_a_pass and all(worker.finished for worker in before_submission)
        for name in [name for name in self.leases.held if name not in workers]:
            if self._passes is None or _kind(name) != "cluster" or admitted:
                self._start_worker(name, wakeups)
        all_finished = all(others) and all(worker.finished for worker in self.workers.values())
        self.finished = admitted and all_finished and not self._is_changing()
        self._wake()

    def _start_worker(self, name: str, wakeups: Mapping[str, int]) -> None:
        component = _component(name)
        if _kind(name) == "cluster" and component not in {*self.context.config.clusters, *wakeups}:
            return  # This scheduler is not configured, and was never given a job.
        running = RunningWorker.build(self.context, self.leases.held[name], self._passes)
        running.worker.note_wakeups(wakeups)
        self._running[name] = running
        if name not in self._executors:
            self._scheduler.add_executor(WorkerExecutor(), name)
            self._executors.add(name)
        seconds = running.worker.interval.total_seconds()
        work = partial(self._run, running)
        self._scheduler.add_job(work, "interval", seconds=seconds, id=name, executor=name)

    def _wake(self) -> None:
        """Tell APScheduler to run each worker that is due.

        APScheduler ignores that for a worker that is still running, so the next tick repeats it.
        """
        now, workers = datetime.now(UTC), self.workers
        for job in self._scheduler.get_jobs():
            worker = workers.get(job.id)
            clock_was_set_back = job.next_run_time > now + job.trigger.interval * 2
            if clock_was_set_back or (worker and worker.idle.is_set() and worker.is_due()):
                job.modify(next_run_time=now)
        due_in = min((running.due_in() for running in self._running.values()), default=math.inf)
        self._due_at = time.monotonic() + due_in


def _kind(lease: str) -> str:
    return lease.partition(":")[0]


def _component(lease: str) -> str:
    """Return the name under which the lease's wake-ups are counted."""
    return lease.removeprefix(leases.for_cluster(""))


def _table(config: Config, lease: str) -> object:
    """Return the settings of a lease's component, or None if it has none."""
    kind, _, name = lease.partition(":")
    tables = {"cluster": config.clusters, "source": config.sources, "reporter": config.reporters}
    return tables.get(kind, {}).get(name)
