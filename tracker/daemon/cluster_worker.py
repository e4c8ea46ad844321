"""The worker that submits to one cluster and polls it, and the rules for when it does so."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from tracker.context import ClusterSession
from tracker.daemon.end_watch import MOST_FOR_A_NARROW_POLL, EndWatch
from tracker.daemon.poll_pace import LONG_AGO, PollPace
from tracker.daemon.request_budget import FULL_POLL, NARROW_POLL
from tracker.daemon.workers import Abortable, Worker
from tracker.engine import submission_plan
from tracker.engine.reconcile import cancel_orphans, reconcile, reconcile_narrowly
from tracker.engine.send_actions import release_just_submitted, send_actions, unsent_releases
from tracker.engine.submit import submit_batch
from tracker.engine.submit_pace import SubmitPace
from tracker.store import components, leases, outbox, pending

_IDLE_INTERVAL = timedelta(seconds=30)
_SUBMIT_SHARE = 10
"""While a backlog is being submitted, submitting gets this many times as long as a poll takes.

Polls get slower as the queue grows, so at a fixed interval they would come to take all the time.
"""
_SUBMIT_AT_LEAST = timedelta(seconds=3)
_WITHOUT_NARROW_POLLS = timedelta(minutes=1)
"""After a narrow poll has failed, full ones take their place for this long."""


class ClusterWorker(Worker):
    """Works on one cluster in rounds. A round submits a batch, polls, and sends actions.

    A pass is complete when a round leaves nothing to submit, and no action to confirm. Between
    passes, a round polls only what is awaited, and only when the `EndWatch` says so.
    """

    def __init__(
        self, session: ClusterSession, last_poll: datetime | None, max_passes: int | None
    ) -> None:
        settings = session.cluster.settings
        super().__init__(session.context, session.lease, settings.poll_interval, max_passes)
        self.session = session
        self._pace = PollPace(settings, last_poll)
        self._submit_pace = SubmitPace(session.cluster)
        self._watch = EndWatch(session)
        self._has_no_jobs = self._is_degraded = False
        self._needs_a_poll = True
        """True if a full poll should be made as soon as that is allowed."""
        self._was_woken = False
        """True if the worker has been woken since the last poll, as for a cancel."""
        self._submit_time = timedelta(0)
        """How long submitting may go on after a poll before the next one is made."""
        self._backlog_since: datetime | None = None
        """When the batches began that have followed each other since the last poll."""
        self._next_timer: datetime | None = None
        self._narrow_from = LONG_AGO
        self._unconfirmed: set[int] = set()
        """The jobs that have been released since the last poll."""
        self._poll_requests = self._poll_requests_seen = 0
        self._admissions = self._admissions_seen = 0
        """Admission's wake-ups, one of which comes with each job that waits for another."""

    def note_wakeups(self, counts: Mapping[str, int]) -> None:
        super().note_wakeups(counts)
        self._poll_requests = counts.get(components.polls_of(self.session.cluster.name), 0)
        self._admissions = counts.get(leases.ADMISSION, 0)

    def reset_timers(self) -> None:
        self._watch, self._narrow_from = EndWatch(self.session), LONG_AGO
        self._needs_a_poll = True

    def is_due(self) -> bool:
        return self._has_come(self.due_at())

    def due_at(self) -> datetime | None:
        if self.finished:
            return None
        if self.has_wakeup or self._poll_requests != self._poll_requests_seen:
            return LONG_AGO
        if self._needs_a_poll or self._pace.failures:
            return self._full_poll_at()
        if self._admissions != self._admissions_seen:
            return LONG_AGO
        # The pool's own timer starts anew whenever the worker is due, even if it does not poll.
        routine = None if self._has_no_jobs else self._pace.routine_at
        timers = (routine, self._next_timer, self._watch.hints_at, self._quick_poll_at())
        return min(filter(None, timers), default=None)

    def _abortables(self) -> Iterable[Abortable]:
        return [self.session.cluster.host]

    def _work(self) -> None:
        if self.finished:
            return
        is_due = self.is_due()
        is_routine = not is_due or self._has_come(self._pace.routine_at)
        self._needs_a_poll |= is_routine and self._wants_a_routine_poll()
        if is_due or self._needs_a_poll:
            pass_began = self.context.now()
            while self._round(pass_began) and not self.session.stopping.is_set():
                pass

    def _round(self, pass_began: datetime) -> bool:
        """Run one round, and return whether another should follow at once."""
        began, may_submit = self.context.now(), not self._pace.failures
        has_news = self._take_news()
        if may_submit and not (has_news or self._needs_a_poll):
            return self._watch_ends()
        more = may_submit and self._submit_batch(pass_began)
        if self.session.stopping.is_set():
            return more
        self._needs_a_poll |= more
        if may_submit and not more and not self._is_full_poll_due():
            self._go_on_without_a_poll(began)
            if not self._needs_a_poll:
                return self._watch_ends()  # A stream of new jobs must not keep ends unseen.
        if not self._is_full_poll_due():
            return more
        if more and not self._was_woken and not self._pace.has_passed(self._submit_time, self._now):
            return True
        return self._poll_all(began)

    def _submit_batch(self, pass_began: datetime) -> bool:
        """Submit a batch, and return whether more may follow.

        During a backlog, the batch before is released meanwhile, in another thread.
        """
        earlier, self._backlog_since, began = self._backlog_since, None, self._now
        if earlier is None:
            more = submit_batch(self.session, pass_began, self._submit_pace)
        else:
            # These are read first, so that they cannot include a part of the next batch's array.
            unsent = unsent_releases(self.session)
            with ThreadPoolExecutor(1) as helper:
                releasing = helper.submit(release_just_submitted, self.session, unsent, earlier)
                more = submit_batch(self.session, pass_began, self._submit_pace)
            self._unconfirmed |= releasing.result()
        self._backlog_since = (earlier or began) if more else None
        if earlier and not more:
            self._release_submitted(since=earlier)
        return more

    def _release_submitted(self, since: datetime) -> None:
        unsent = unsent_releases(self.session)
        self._unconfirmed |= release_just_submitted(self.session, unsent, since)

    def _take_news(self) -> bool:
        """Take the wake-ups and the timer, and return whether there may be something to submit."""
        is_asked = self._poll_requests != self._poll_requests_seen
        self._poll_requests_seen = self._poll_requests
        is_woken = self._take_wakeups()
        if is_woken or is_asked:
            self._was_woken, self._has_no_jobs = True, False
        is_unwell = self._is_degraded or bool(self._pace.failures)
        self._needs_a_poll |= is_asked or (is_woken and is_unwell)
        self._needs_a_poll |= not self._pace.failures and self._has_come(self._next_timer)
        return is_woken

    def _go_on_without_a_poll(self, began: datetime) -> None:
        """Release what this round has submitted, and find out whether a full poll is needed."""
        name = self.session.cluster.name
        self._release_submitted(since=began)
        with self.context.database.read() as connection:
            is_unsettled = pending.any_in_flight(connection, name) or outbox.any_due(
                connection, outbox.target_of(name), self._now
            )
        self._needs_a_poll |= is_unsettled or len(self._unconfirmed) > MOST_FOR_A_NARROW_POLL
        if not self._needs_a_poll:
            self._next_timer = self._first_timer(after=began)
            self._refresh_watch()

    def _poll_all(self, began: datetime) -> bool:
        """Make a full poll, send the actions, and return whether more jobs can be submitted."""
        self._was_woken, was_failing = False, bool(self._pace.failures)
        self._backlog_since = None
        poll = reconcile(self.session)
        if not poll.reached:
            self._failed()
            return False
        took = self._now - poll.began
        self._pace.note_poll(FULL_POLL, self._now, is_full=True)
        # The time of a full poll says nothing about that of a narrow one.
        self._watch.note_poll(poll.began, timedelta(0) if self._may_poll_narrowly() else took)
        self._pace.failures, self._unconfirmed = 0, set()
        self._submit_time = min(max(took * _SUBMIT_SHARE, _SUBMIT_AT_LEAST), self.interval)
        cancel_orphans(self.session, poll)
        sent = send_actions(self.session, poll)

        # The poll may have made room for more, or have given up on a submission.
        more = self._can_submit()
        self._has_no_jobs, self._is_degraded = not (poll.targets or poll.watched), bool(poll.errors)
        self._needs_a_poll = more or sent
        self._next_timer = self._first_timer(after=began)
        if not was_failing:  # Only a round that was free to submit shows that all is well.
            self._pass_log.passed()
        if not self._needs_a_poll:
            self.passes += 1
            self._refresh_watch()
        return more

    def _watch_ends(self) -> bool:
        """Look for hints and poll the awaited jobs, as far as either is due."""
        watch = self._watch
        if self._has_come(watch.hints_at):
            watch.look_for_hints()
        # A waiter may have died, and the poll needs the jobs' latest versions.
        if self._admissions != self._admissions_seen or self._has_come(self._quick_poll_at()):
            self._refresh_watch()
        if not self._has_come(self._quick_poll_at()):
            return False
        began = self._now
        if not self._may_poll_narrowly():
            return self._poll_all(began)

        poll = reconcile_narrowly(self.session, watch.jobs)
        self._pace.note_poll(NARROW_POLL, self._now, is_full=False)
        if poll.errors:  # A full poll finds out what is wrong, and records it.
            self._narrow_from, self._needs_a_poll = self._now + _WITHOUT_NARROW_POLLS, True
            return False
        watch.note_poll(began, self._now - began)
        self._unconfirmed = set()
        began = self._now
        self._needs_a_poll = submit_batch(self.session, began, self._submit_pace)
        self._go_on_without_a_poll(began)
        return False

    def _failed(self) -> None:
        super()._failed()
        self._pace.failures += 1
        self._pace.note_poll(FULL_POLL, self._now, is_full=True)
        self._needs_a_poll = False
        self._poll_requests_seen = self._poll_requests

    @property
    def _now(self) -> datetime:
        return self.context.now()

    def _can_submit(self) -> bool:
        return bool(submission_plan.plan(self.context, self.session.cluster, 1))

    def _refresh_watch(self) -> None:
        self._admissions_seen = self._admissions
        if self.max_passes is None:
            self._watch.refresh(also=self._unconfirmed)

    def _may_poll_narrowly(self) -> bool:
        return not self._watch.has_many and self._has_come(self._narrow_from)

    def _is_full_poll_due(self) -> bool:
        is_wanted = self._needs_a_poll or bool(self._pace.failures)
        return is_wanted and self._has_come(self._full_poll_at())

    def _full_poll_at(self) -> datetime:
        """Return when a full poll is allowed.

        After a failure the pause grows, but a person's request gets one early try.
        """
        if self._pace.failures and not self._needs_a_poll:
            return self._pace.retry_at(self._now)
        return self._pace.allows_at(FULL_POLL, self._now)

    def _quick_poll_at(self) -> datetime | None:
        """Return when the awaited jobs are next polled, if there are any."""
        requests = NARROW_POLL if self._may_poll_narrowly() else FULL_POLL
        due = self._watch.poll_at
        return due and max(due, self._pace.allows_at(requests, self._now))

    def _wants_a_routine_poll(self) -> bool:
        if self._pace.failures:
            return False
        is_idle = self._has_no_jobs and self.max_passes is None
        return not is_idle or self._pace.has_passed(_IDLE_INTERVAL, self._now)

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
