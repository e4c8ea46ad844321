"""The worker that submits to one cluster and polls it, and the rules for when it does so."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from tracker.context import ClusterSession
from tracker.core.backoff import Backoff
from tracker.daemon.workers import Abortable, Worker
from tracker.engine import submit
from tracker.engine.poll import Match
from tracker.engine.reconcile import cancel_orphans, reconcile
from tracker.engine.send_actions import send_actions
from tracker.engine.submit import submit_batch
from tracker.store import outbox, pending

_IDLE_INTERVAL = timedelta(seconds=30)
_LONGEST_BACKOFF = timedelta(minutes=2)
_SUBMIT_SHARE = 10
"""While a backlog is being submitted, submitting gets this many times as long as a poll takes.

Polls get slower as the queue grows, so at a fixed interval they would come to take all the time.
"""


class ClusterWorker(Worker):
    """Works on one cluster in rounds. A round submits a batch, polls, and sends actions.

    A pass is complete when a round leaves nothing to submit, and no action to confirm.
    """

    def __init__(
        self, session: ClusterSession, last_poll: datetime | None, max_passes: int | None
    ) -> None:
        interval = session.cluster.settings.poll_interval
        super().__init__(session.context, session.lease, interval, max_passes)
        self.session = session
        self._last_poll = last_poll
        self._matched: dict[int, Match] = {}
        self._failures = 0
        self._has_no_jobs = False
        self._needs_a_poll = True
        self._was_woken = False
        """True if the worker has been woken since the last poll, as for a cancel."""
        self._submit_time = timedelta(0)
        """How long submitting may go on after a poll before the next one is made."""
        self._next_timer: datetime | None = None
        self._backoff = Backoff(interval, max(interval, _LONGEST_BACKOFF))

    def is_due(self) -> bool:
        if self.finished:
            return False
        if self.has_wakeup:
            return True
        if self._needs_a_poll or self._failures:
            return self._may_poll()
        return self._has_come(self._next_timer)

    def _abortables(self) -> Iterable[Abortable]:
        return [self.session.cluster.host]

    def _work(self) -> None:
        if not self.finished and (self.is_due() or self._wants_a_routine_poll()):
            pass_began = self.context.now()
            while self._round(pass_began) and not self.session.stopping.is_set():
                pass

    def _round(self, pass_began: datetime) -> bool:
        """Run one round, and return whether another should follow at once."""
        if self._take_wakeups():
            self._needs_a_poll = self._was_woken = True
        self._needs_a_poll |= not self._failures
        began = self.context.now()
        may_submit = not self._failures
        more = may_submit and submit_batch(self.session, pass_began)
        if self.session.stopping.is_set() or not self._may_poll():
            return more
        if more and not self._was_woken and not self._has_passed(self._submit_time):
            return True

        self._was_woken = False
        poll = reconcile(self.session, self._matched)
        if not poll.reached:
            self._failed()
            return False
        self._last_poll, self._failures, self._matched = self.context.now(), 0, poll.matched
        self._submit_time = min((self._last_poll - poll.began) * _SUBMIT_SHARE, self.interval)
        cancel_orphans(self.session, poll)
        sent = send_actions(self.session, poll)

        # The poll may have made room for more, or have given up on a submission.
        more = bool(submit.plan(self.context, self.session.cluster, 1))
        self._has_no_jobs = not (poll.entries or poll.watched)
        self._needs_a_poll = more or sent
        self._next_timer = self._first_timer(after=began)
        if may_submit:  # Only a round that has done every part of the work shows that all is well.
            self._pass_log.passed()
        if not self._needs_a_poll:
            self.passes += 1
        return more

    def _failed(self) -> None:
        super()._failed()
        self._failures += 1
        self._last_poll = self.context.now()
        self._needs_a_poll = False

    def _may_poll(self) -> bool:
        """Return whether enough time has passed since the last poll.

        After a failure the pause grows, but a person's request gets one early try.
        """
        pause = self.session.cluster.settings.min_query_interval
        if self._failures and not self._needs_a_poll:
            pause = max(pause, self._backoff.after(self._failures))
        return self._has_passed(pause)

    def _wants_a_routine_poll(self) -> bool:
        if self._failures:
            return False
        return (
            not self._has_no_jobs or self.max_passes is not None or self._has_passed(_IDLE_INTERVAL)
        )

    def _has_passed(self, pause: timedelta) -> bool:
        """Return whether the last poll is this long ago, or in the future of a clock that was set
        back.
        """
        last = self._last_poll
        return last is None or not last <= self.context.now() < last + pause

    def _first_timer(self, after: datetime) -> datetime | None:
        """Return when the next back-off of a job or an effect ends.

        One that ended before this round began has had its try, and waits for a routine poll.
        """
        name = self.session.cluster.name
        with self.context.database.read() as connection:
            timers = (
                pending.next_retry(connection, name, after),
                outbox.next_try(connection, outbox.target_of(name), after),
            )
        return min(filter(None, timers), default=None)
