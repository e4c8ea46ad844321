"""One cluster's rounds of work, and when the next is due."""

from contextlib import AbstractContextManager
from datetime import datetime, timedelta

from tracker.context import ClusterSession
from tracker.core.backoff import Backoff
from tracker.daemon.workers import Worker
from tracker.engine import submit
from tracker.engine.poll import Match
from tracker.engine.reconcile import cancel_orphans, reconcile
from tracker.engine.send_actions import send_actions
from tracker.engine.submit import submit_batch
from tracker.store import outbox, pending

_IDLE_INTERVAL = timedelta(seconds=30)
_LONGEST_BACKOFF = timedelta(minutes=2)
_SUBMIT_SHARE = 10
"""While a backlog goes in, submitting gets so many times as long as a poll takes.

Polls grow with the queue, so at a fixed pace they would come to take all the time.
"""


class ClusterWorker(Worker):
    """A round submits, polls and delivers. A pass is as many rounds as it takes to settle."""

    def __init__(
        self, session: ClusterSession, last_poll: datetime | None, most_passes: int | None
    ) -> None:
        interval = session.cluster.settings.poll_interval
        super().__init__(session.context, session.lease, interval, most_passes)
        self.session = session
        self._last_poll = last_poll
        self._matched: dict[int, Match] = {}
        self._failures = 0
        self._idle = False
        self._owes_a_poll = True
        self._is_asked = False
        """Someone has left work since the last poll, such as a cancel."""
        self._respite = timedelta(0)
        self._next_timer: datetime | None = None
        self._backoff = Backoff(interval, max(interval, _LONGEST_BACKOFF))

    def is_due(self) -> bool:
        if self.finished:
            return False
        if self.has_wakeup:
            return True
        if self._owes_a_poll or self._failures:
            return self._may_poll()
        return self._has_come(self._next_timer)

    def aborting(self) -> AbstractContextManager[None]:
        return self.session.cluster.shell.aborting()

    def _work(self) -> None:
        if not self.finished and (self.is_due() or self._wants_a_routine_poll()):
            while self._round() and not self.session.stopping.is_set():
                pass

    def _round(self) -> bool:
        """Returns whether another should follow at once."""
        if self._take_wakeups():
            self._owes_a_poll = self._is_asked = True
        self._owes_a_poll |= not self._failures
        began = self.context.now()
        more = not self._failures and submit_batch(self.session)
        if self.session.stopping.is_set() or not self._may_poll():
            return more
        if more and not self._is_asked and not self._has_passed(self._respite):
            return True

        self._is_asked = False
        poll = reconcile(self.session, self._matched)
        if not poll.reached:
            self._failed()
            return False
        self._last_poll, self._failures, self._matched = self.context.now(), 0, poll.matched
        self._respite = min((self._last_poll - poll.began) * _SUBMIT_SHARE, self.interval)
        cancel_orphans(self.session, poll)
        sent = send_actions(self.session, poll)

        # The poll may have made room for more, or have given up on a submission.
        more = bool(submit.plan(self.context, self.session.cluster, 1))
        self._idle = not (poll.entries or poll.watched)
        self._owes_a_poll = more or sent
        self._next_timer = self._first_timer(after=began)
        if not self._owes_a_poll:
            self.passes += 1
        return more

    def _failed(self) -> None:
        super()._failed()
        self._failures += 1
        self._last_poll = self.context.now()
        self._owes_a_poll = False

    def _may_poll(self) -> bool:
        """After a failure we back off, though a person's request is worth one early try."""
        pause = self.session.cluster.settings.min_query_interval
        if self._failures and not self._owes_a_poll:
            pause = max(pause, self._backoff.after(self._failures))
        return self._has_passed(pause)

    def _wants_a_routine_poll(self) -> bool:
        if self._failures:
            return False
        return not self._idle or self.most_passes is not None or self._has_passed(_IDLE_INTERVAL)

    def _has_passed(self, pause: timedelta) -> bool:
        """Since the last poll. If the clock has been set back before it, we do not wait."""
        last = self._last_poll
        return last is None or not last <= self.context.now() < last + pause

    def _first_timer(self, after: datetime) -> datetime | None:
        """What was due before this round began has had its chance, and waits for a routine poll."""
        name = self.session.cluster.name
        with self.context.database.read() as connection:
            timers = (
                pending.next_retry(connection, name, after),
                outbox.next_try(connection, outbox.target_of(name), after),
            )
        return min(filter(None, timers), default=None)
