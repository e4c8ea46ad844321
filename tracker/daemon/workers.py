"""The base class of all workers, and those for sources, reporters, admission and verification.

The last three have no set number of passes, because they must deal with whatever the other workers'
passes leave for them.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import Protocol

from tracker.context import Context
from tracker.daemon.pass_log import PassLog
from tracker.engine.admit import admit
from tracker.engine.hooks import run_hooks
from tracker.engine.poll_source import has_news, poll_source
from tracker.engine.resync import resync
from tracker.engine.send_reports import ReportSender
from tracker.engine.verify import Verifier
from tracker.hosts.base import HostDownError
from tracker.intake.catching_up.check import catch_up
from tracker.reporters.base import AnyReporter
from tracker.schedulers.base import QueryFailedError
from tracker.sources.registry import AnySource
from tracker.store import admission, components, outbox
from tracker.store.database import DatabaseError
from tracker.store.journal import BehindError
from tracker.store.leases import Lease, LeaseLostError
from tracker.system import log
from tracker.system.files import describe

_INTERVAL = timedelta(seconds=30)
_HOOK_INTERVAL = timedelta(seconds=0.2)


class Abortable(Protocol):
    def aborting(self) -> AbstractContextManager[None]: ...


class Worker(ABC):
    """Does the work of one lease.

    The pool calls `work` every `interval`, and in between whenever `is_due` returns True.
    """

    def __init__(
        self, context: Context, lease: Lease, interval: timedelta, max_passes: int | None
    ) -> None:
        self.context = context
        self.lease = lease
        self.interval = interval
        self.max_passes = max_passes
        self.passes = 0
        self.lease_lost = False
        self.has_failed = False
        """True if the last call of `work` ended in an error."""
        self.idle = threading.Event()
        """This event is set whenever `work` is not running."""
        self.idle.set()
        self.wakeups = 0
        """The lease's count of wake-ups in the database, which the pool keeps up to date."""
        self._wakeups_seen = 0
        self._pass_log = PassLog(context, lease, interval)

    @property
    def finished(self) -> bool:
        """Return whether the worker has made all the passes that were asked for."""
        return self.max_passes is not None and self.passes >= self.max_passes

    @property
    def has_wakeup(self) -> bool:
        return self.wakeups != self._wakeups_seen

    def note_wakeups(self, counts: Mapping[str, int]) -> None:
        """Take the worker's own counts from those of all components."""
        self.wakeups = counts.get(components.row_of(self.lease.name), 0)

    def is_due(self) -> bool:
        return not self.passes

    def due_at(self) -> datetime | None:
        """Return when the worker will be due, if that must not wait for the pool's next tick."""
        return None

    def reset_timers(self) -> None:
        """End any pause that is kept in memory, because the clock has jumped."""
        return

    def mark_lease_lost(self) -> None:
        if not self.lease_lost:
            log.warning("lease_lost", lease=self.lease.name)
        self.lease_lost = True

    def work(self) -> None:
        """Do whatever is due. A failure is logged and stored, and never raised."""
        self.idle.clear()
        self.has_failed = True
        try:
            self._pass_log.is_alive()
            self._catch_up()
            self._work()
            self.has_failed = False
        except LeaseLostError:
            self.mark_lease_lost()
        except (DatabaseError, BehindError, QueryFailedError, HostDownError, OSError) as error:
            log.warning("pass_failed", lease=self.lease.name, error=error)
            self._failed()
            self._pass_log.failed(describe(error) if isinstance(error, OSError) else str(error))
        except Exception as error:
            log.crash("pass_crashed", lease=self.lease.name)
            self._failed()
            self._pass_log.failed(f"the tracker failed: {error!r}")
        finally:
            self.idle.set()

    @contextmanager
    def aborting(self) -> Iterator[None]:
        """Cut the worker's commands, requests and waits for files short inside the block."""
        with self._pass_log.ignoring_errors(), ExitStack() as stack:
            for abortable in self._abortables():
                stack.enter_context(abortable.aborting())
            yield

    def _abortables(self) -> Iterable[Abortable]:
        """Return what the worker may be waiting for. By default, that is any cluster's host."""
        return [cluster.host for cluster in self.context.clusters.values()]

    def _catch_up(self) -> None:
        try:
            catch_up(self.context)
        except Exception:
            self._take_wakeups()  # Otherwise the worker would stay due, and never finish.
            raise

    def _has_come(self, time: datetime | None) -> bool:
        return time is not None and time <= self.context.now()

    def _take_wakeups(self) -> bool:
        """Mark the wake-ups so far as seen, and return whether there were new ones."""
        seen, self._wakeups_seen = self._wakeups_seen, self.wakeups
        return seen != self._wakeups_seen

    @abstractmethod
    def _work(self) -> None:
        """Do the worker's own job, and call `_passed` if that completes a pass."""

    def _passed(self) -> None:
        self.passes += 1
        self._pass_log.passed()

    def _failed(self) -> None:
        self.passes += 1


class SourceWorker(Worker):
    """Polls one source, and does so early if a glance between polls finds news."""

    def __init__(
        self,
        context: Context,
        lease: Lease,
        source: AnySource,
        passes: int | None,
        stopping: threading.Event,
    ) -> None:
        super().__init__(context, lease, source.settings.poll_interval, passes)
        self._source = source
        self._stopping = stopping
        self._next_glance: datetime | None = None
        self._next_poll: datetime | None = None

    def is_due(self) -> bool:
        return not self.passes or (not self.finished and self._has_come(self._next_glance))

    def reset_timers(self) -> None:
        self._next_glance = self._next_poll = None

    def _abortables(self) -> Iterable[Abortable]:
        return [self._source]

    def _work(self) -> None:
        if self.finished:
            return
        context, source, is_alive = self.context, self._source, self._pass_log.is_alive
        is_glance = self._has_come(self._next_glance) and not self._has_come(self._next_poll)
        try:
            if not is_glance or has_news(context, source):
                self._next_poll = context.now() + self.interval
                poll_source(context, source, self.lease, self._stopping, after_each=is_alive)
                self._passed()
        finally:
            # A run of a set number of passes must not use them up early.
            if source.glance_interval and self.max_passes is None:
                self._next_glance = context.now() + source.glance_interval


class ReporterWorker(Worker):
    """Delivers one reporter's reports, and resyncs its service from time to time."""

    def __init__(
        self, context: Context, lease: Lease, reporter: AnyReporter, stopping: threading.Event
    ) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._reporter = reporter
        self._stopping = stopping
        self._paused_until: datetime | None = None
        self._next_try: datetime | None = None
        self._next_resync = context.now()

    @property
    def finished(self) -> bool:
        """Return whether the worker has nothing to do just now."""
        return self.idle.is_set() and not self.is_due()

    def is_due(self) -> bool:
        if self._paused_until:
            return self._has_come(self._paused_until)
        return not self.passes or self.has_wakeup or self._has_come(self._next_try)

    def reset_timers(self) -> None:
        self._paused_until, self._next_resync = None, self.context.now()

    def _abortables(self) -> Iterable[Abortable]:
        return [self._reporter]

    def _work(self) -> None:
        began = self.context.now()
        if self._paused_until and began < self._paused_until:
            return
        self._take_wakeups()
        self._paused_until = self._next_try = None
        next_turn = self._prepare_reports()
        self._paused_until = ReportSender(
            self.context, self._reporter, self.lease, self._stopping
        ).run()
        with self.context.database.read() as connection:
            next_try = outbox.next_try(connection, self.lease.name, began)
        self._next_try = min(filter(None, (next_turn, next_try)), default=None)
        if not self._paused_until and not self._stopping.is_set():
            self._resync_if_due()
        self._passed()

    def _prepare_reports(self) -> datetime | None:
        """Queue any reports that no transition makes, and return when to do so again."""
        return None

    def _resync_if_due(self) -> None:
        """Resync the service if that is due.

        Only a daemon does it, so that no waiting command is delayed.
        """
        interval, now = self._reporter.resync_interval, self.context.now()
        if interval and self._next_resync <= now and self.lease.holder.role == "daemon":
            self._next_resync = now + interval
            resync(self.context, self._reporter)


class AdmissionWorker(Worker):
    """Admits jobs, and runs their hooks."""

    def __init__(self, context: Context, lease: Lease) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._next_retry: datetime | None = None
        self._next_hook_check: datetime | None = None

    @property
    def finished(self) -> bool:
        return bool(self.passes) and not self.has_wakeup and self.idle.is_set()

    def is_due(self) -> bool:
        return self._may_admit() or self._has_come(self._next_hook_check)

    def _work(self) -> None:
        began, only_hooks_are_due = self.context.now(), self.is_due() and not self._may_admit()
        self._take_wakeups()
        self._next_hook_check = None
        if not only_hooks_are_due:
            self._next_retry = None
            admit(self.context, self.lease)
            with self.context.database.read() as connection:
                self._next_retry = admission.next_retry(connection, began)
        if run_hooks(self.context, self.lease):
            self._next_hook_check = self.context.now() + _HOOK_INTERVAL
        self._passed()

    def _may_admit(self) -> bool:
        return not self.passes or self.has_wakeup or self._has_come(self._next_retry)


class VerificationWorker(Worker):
    """Verifies the verdicts of jobs from the files that they have left."""

    def __init__(self, context: Context, lease: Lease, stopping: threading.Event) -> None:
        super().__init__(context, lease, _INTERVAL, None)
        self._verifier = Verifier(context, stopping)
        self._stopping = stopping
        self._next_turn: datetime | None = None

    @property
    def finished(self) -> bool:
        """Return whether all the files have been read, even if a grace period is still running."""
        return self.idle.is_set() and not self.is_due()

    def is_due(self) -> bool:
        return not self.passes or self.has_wakeup or self._has_come(self._next_turn)

    def _work(self) -> None:
        while not self._stopping.is_set():
            self._take_wakeups()
            self._next_turn = None
            self._next_turn = self._verifier.run_due(self.lease)
            self._passed()
            if not self.is_due():
                break
