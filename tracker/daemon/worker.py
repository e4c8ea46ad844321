"""One cluster's rounds of work, and when the next is due."""

import threading
from datetime import datetime, timedelta

from tracker import log
from tracker.core.backoff import Backoff
from tracker.duties.context import Shift
from tracker.duties.deliver import deliver
from tracker.duties.reconcile import reconcile
from tracker.duties.strays import cancel_strays
from tracker.duties.submit import submit_batch
from tracker.store import backlog, outbox
from tracker.store.database import DatabaseError
from tracker.store.leases import LeaseLostError

_IDLE_INTERVAL = timedelta(seconds=30)
_LONGEST_BACKOFF = timedelta(minutes=2)


class Worker:
    """A round submits, polls and delivers. A pass is as many rounds as it takes to settle.

    `work` is called every `poll_interval`, and in between whenever `is_due` says so.
    """

    def __init__(self, shift: Shift, last_poll: datetime | None, most_passes: int | None) -> None:
        self.shift = shift
        self.passes = 0
        self.deposed = False
        self.resting = threading.Event()
        self.resting.set()
        self.nudges = 0
        """Whoever watches the database keeps this up to date."""
        self._nudges_seen = 0
        self._most_passes = most_passes
        self._last_poll = last_poll
        self._failures = 0
        self._idle = False
        self._owes_a_poll = True
        self._next_timer: datetime | None = None
        settings = shift.cluster.settings
        self._backoff = Backoff(
            settings.poll_interval, max(settings.poll_interval, _LONGEST_BACKOFF)
        )

    @property
    def finished(self) -> bool:
        return self._most_passes is not None and self.passes >= self._most_passes

    def is_due(self) -> bool:
        if self.finished:
            return False
        if self.nudges != self._nudges_seen:
            return True
        if self._owes_a_poll or self._failures:
            return self._may_poll()
        return self._next_timer is not None and self._next_timer <= self.shift.context.now()

    def work(self) -> None:
        if self.finished or not (self.is_due() or self._wants_a_routine_poll()):
            return
        self.resting.clear()
        try:
            while self._round() and not self.shift.stopping.is_set():
                pass
        except LeaseLostError:
            self.deposed = True
            log.warning("lease_lost", cluster=self.shift.cluster.name)
        except DatabaseError as error:
            log.warning("pass_failed", cluster=self.shift.cluster.name, error=error)
            self._failed()
        except Exception:
            log.crash("pass_crashed", cluster=self.shift.cluster.name)
            self._failed()
        finally:
            self.resting.set()

    def _round(self) -> bool:
        """Returns whether another should follow at once."""
        nudged, self._nudges_seen = self.nudges != self._nudges_seen, self.nudges
        self._owes_a_poll = self._owes_a_poll or nudged or not self._failures
        began = self.shift.context.now()
        more = not self._failures and submit_batch(self.shift)
        if self.shift.stopping.is_set() or not self._may_poll():
            return more

        poll = reconcile(self.shift)
        if not poll.reached:
            self._failed()
            return False
        self._last_poll = self.shift.context.now()
        cancel_strays(self.shift, poll)
        sent = deliver(self.shift, poll)

        recovered, self._failures = bool(self._failures), 0
        self._idle = not poll.had_work
        self._owes_a_poll = more or sent or recovered or poll.abandoned
        self._next_timer = self._first_timer(after=began)
        if not self._owes_a_poll:
            self.passes += 1
        return more

    def _failed(self) -> None:
        self._failures += 1
        self._last_poll = self.shift.context.now()
        self._owes_a_poll = False
        self.passes += 1

    def _may_poll(self) -> bool:
        """After a failure we back off, though a person's request is worth one early try."""
        pause = self.shift.cluster.settings.min_query_interval
        if self._failures and not self._owes_a_poll:
            pause = max(pause, self._backoff.after(self._failures))
        return self._has_passed(pause)

    def _wants_a_routine_poll(self) -> bool:
        if self._failures:
            return False
        return not self._idle or self._most_passes is not None or self._has_passed(_IDLE_INTERVAL)

    def _has_passed(self, pause: timedelta) -> bool:
        """Since the last poll. If the clock has been set back before it, we do not wait."""
        last = self._last_poll
        return last is None or not last <= self.shift.context.now() < last + pause

    def _first_timer(self, after: datetime) -> datetime | None:
        """What was due before this round began has had its chance, and waits for a routine poll."""
        name = self.shift.cluster.name
        with self.shift.context.database.read() as connection:
            timers = (
                backlog.next_retry(connection, name, after),
                outbox.next_try(connection, outbox.target_of(name), after),
            )
        return min(filter(None, timers), default=None)
