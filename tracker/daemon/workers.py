"""What all workers share: each holds one lease, and does its duties when they are due."""

import threading
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.engine.poll_source import gather
from tracker.schedulers.base import CouldNotTellError
from tracker.sources.registry import AnySource
from tracker.store.database import DatabaseError
from tracker.store.leases import Lease, LeaseLostError
from tracker.system import log


class Worker(ABC):
    """`work` is called every `interval`, and in between whenever `is_due` says so."""

    def __init__(
        self, context: Context, lease: Lease, interval: timedelta, most_passes: int | None
    ) -> None:
        self.context = context
        self.lease = lease
        self.interval = interval
        self.most_passes = most_passes
        self.passes = 0
        self.deposed = False
        self.resting = threading.Event()
        self.resting.set()
        self.nudges = 0
        """Whoever watches the database keeps this up to date."""
        self._nudges_seen = 0

    @property
    def finished(self) -> bool:
        return self.most_passes is not None and self.passes >= self.most_passes

    @property
    def is_nudged(self) -> bool:
        return self.nudges != self._nudges_seen

    def is_due(self) -> bool:
        return not self.passes

    def forget_the_time(self) -> None:
        """The clock has jumped, so any pause that it keeps in memory is over."""
        return

    def depose(self) -> None:
        if not self.deposed:
            log.warning("lease_lost", lease=self.lease.name)
        self.deposed = True

    def work(self) -> None:
        self.resting.clear()
        try:
            self._work()
        except LeaseLostError:
            self.depose()
        except (DatabaseError, CouldNotTellError, OSError) as error:
            log.warning("pass_failed", lease=self.lease.name, error=error)
            self._failed()
        except Exception:
            log.crash("pass_crashed", lease=self.lease.name)
            self._failed()
        finally:
            self.resting.set()

    def aborting(self) -> AbstractContextManager[None]:
        """Meanwhile, any command or request that it waits for is cut short."""
        return nullcontext()

    def _has_come(self, time: datetime | None) -> bool:
        return time is not None and time <= self.context.now()

    def _take_nudges(self) -> bool:
        """Returns whether there were any."""
        seen, self._nudges_seen = self._nudges_seen, self.nudges
        return seen != self._nudges_seen

    @abstractmethod
    def _work(self) -> None:
        """Counts a pass when it has completed one."""

    def _failed(self) -> None:
        self.passes += 1


class SourceWorker(Worker):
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

    def aborting(self) -> AbstractContextManager[None]:
        return self._source.aborting()

    def _work(self) -> None:
        if not self.finished:
            gather(self.context, self._source, self.lease, self._stopping)
            self.passes += 1
