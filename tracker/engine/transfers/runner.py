"""Runs the transfers that jobs wait for, several at once, and stores what comes of them.

Nothing of a transfer is stored but its end. After a restart it begins again, and skips what has
arrived already.
"""

import queue
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from tracker.context import Context
from tracker.core.spec import Spec
from tracker.core.states import Step
from tracker.core.transfers import Direction, Transfer
from tracker.engine import verify
from tracker.engine.transfers.batch import Batch, Done, Failed, Impossible, Later, StoppedError
from tracker.engine.transfers.download import download
from tracker.engine.transfers.upload import upload
from tracker.lifecycle import transfers as rules
from tracker.lifecycle.machine import JobUpdate
from tracker.store import components, faults, jobs, transfers
from tracker.store.database import DatabaseError
from tracker.store.leases import Lease
from tracker.store.transfers import Waiting
from tracker.system import log
from tracker.system.files import describe
from tracker.system.shell import CommandError

_AT_ONCE = 2
"""Each cluster has this many uploads at once, and as many downloads."""
_LARGEST_BATCH = 1000
_PROGRESS_SECONDS = 0.5
_WORK = {Direction.UPLOAD: (upload, Step.UPLOAD), Direction.DOWNLOAD: (download, Step.DOWNLOAD)}


class _Group(NamedTuple):
    """Jobs that can be in one batch."""

    direction: Direction
    cluster: str
    sweep_id: int
    """This is 0 for the jobs that only have the end of their output kept, whatever their sweep."""

    @property
    def queue(self) -> object:
        """Return what the group waits its turn in. Keeping output waits for no download."""
        return self.direction, self.cluster, bool(self.sweep_id)


class _Running(NamedTuple):
    group: _Group
    needs: set[object]
    """No other batch may work on any of these meanwhile."""


class TransferRunner:
    """Each batch has a thread of its own. Only the caller's thread writes to the database."""

    def __init__(self, context: Context, lease: Lease, stopping: threading.Event) -> None:
        self._context, self._lease, self._stopping = context, lease, stopping
        self._running: dict[Batch, _Running] = {}
        self._ended: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self._not_before: dict[int, datetime] = {}
        self._shown: list[Transfer] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._running)

    @property
    def next_try(self) -> datetime | None:
        return min(self._not_before.values(), default=None)

    def start_due(self) -> None:
        """Start what can be started, and stop each batch that has a job which no longer waits."""
        with self._context.database.read() as connection:
            waiting, self._shown = transfers.waiting(connection), transfers.running(connection)
        ids, now = {job.job_id for job in waiting}, self._context.now()
        self._not_before = {i: t for i, t in self._not_before.items() if i in ids and t > now}
        for batch in self._running:
            if not batch.specs.keys() <= ids:
                batch.stopping.set()
        taken = {*self._not_before, *(id_ for batch in self._running for id_ in batch.specs)}
        for group, members in self._grouped([job for job in waiting if job.job_id not in taken]):
            busy = Counter(running.group.queue for running in self._running.values())
            if busy[group.queue] < _AT_ONCE and not self._stopping.is_set():
                self._start(group, [job.job_id for job in members[:_LARGEST_BATCH]])

    def wait(self) -> bool:
        """Wait briefly for a batch to end, and return whether one has. Store what has happened."""
        ended = None
        with suppress(queue.Empty):
            ended = self._ended.get(self.is_busy, _PROGRESS_SECONDS)
            del self._running[ended]
            self._store(ended)
        progress = [batch.progress for batch in self._running if batch.total]
        if progress != self._shown:
            with self._lease.write() as connection:
                transfers.set_running(connection, progress)
            self._shown = progress
        return ended is not None

    def stop(self) -> None:
        """Tell every batch to stop. `wait` still has to be called for each."""
        for batch in self._running:
            batch.stopping.set()

    def reset_timers(self) -> None:
        self._not_before = {}

    def _grouped(self, waiting: Sequence[Waiting]) -> Iterator[tuple[_Group, list[Waiting]]]:
        groups = defaultdict(list)
        for job in waiting:
            if job.cluster in self._context.clusters:
                has_files = job.direction is Direction.UPLOAD or Spec.from_json(job.spec).download
                groups[_Group(job.direction, job.cluster, job.sweep_id * bool(has_files))].append(
                    job
                )
        yield from groups.items()

    def _start(self, group: _Group, ids: Sequence[int]) -> None:
        if any(running.group == group for running in self._running.values()):
            return
        with self._context.database.read() as connection:
            found = [
                job
                for job in jobs.get_many(connection, ids)
                if rules.awaits(job) is group.direction
            ]
            specs = jobs.get_specs(connection, [job.id for job in found])
        needs = set[object]()
        if group.direction is Direction.UPLOAD:
            for spec in specs.values():
                places = [spec.workdir, *(digest or upload for upload, digest in spec.uploads)]
                needs.update((group.cluster, place) for place in places)
        if found and all(needs.isdisjoint(running.needs) for running in self._running.values()):
            batch = Batch(*group, found, specs)
            self._running[batch] = _Running(group, needs)
            # A thread that hangs on a mount must not keep the process from ending.
            threading.Thread(target=self._run, args=[batch], daemon=True).start()

    def _run(self, batch: Batch) -> None:
        error = None
        try:
            _WORK[batch.direction][0](self._context, batch)
        except StoppedError:
            pass
        except (OSError, CommandError, DatabaseError) as cause:
            error = describe(cause) if isinstance(cause, OSError) else str(cause)
        except Exception as cause:  # A fault with these jobs must not stop the others.
            log.crash("transfer_crashed", job=batch.jobs[0].id)
            error = f"the tracker failed: {cause!r}"
        if error is not None and not batch.stopping.is_set():
            batch.results |= {job.id: Failed(error) for job in batch.unsettled}
        self._ended.put(batch)

    def _store(self, batch: Batch) -> None:
        now, results = self._context.now(), batch.results
        step, as_read = _WORK[batch.direction][1], {job.id: job for job in batch.jobs}
        errors = {i: (step, it.error) for i, it in results.items() if isinstance(it, Failed)}
        self._not_before |= faults.record(self._lease, now, results, errors)
        self._not_before |= {i: it.until for i, it in results.items() if isinstance(it, Later)}
        # A waiting command prints the fault itself, and only once.
        report = log.warning if self._lease.holder.role == "daemon" else log.info
        for job_id, (_, error) in list(errors.items())[:1]:
            report("transfer_failed", job=job_id, direction=batch.direction, error=error)

        def decide(update: JobUpdate) -> None:
            rules.note(update, batch.notes.get(update.job.id, ()))
            if rules.still_awaits(update.job, as_read[update.job.id]):
                match results.get(update.job.id):
                    case Done():
                        rules.go_on(update)
                    case Later(why):
                        update.job = update.job._replace(detail=why)
                    case Impossible(why):
                        rules.refuse(update, why)

        changed = sorted({*results.keys() - errors.keys(), *batch.notes})
        updates = jobs.update_locked(self._lease, changed, now, decide)
        if batch.direction is Direction.DOWNLOAD:
            verify.wake_clusters(self._context, self._lease, updates)
        elif any(isinstance(result, Done) for result in results.values()):
            with self._lease.write() as connection:
                components.wake(connection, [batch.cluster])
