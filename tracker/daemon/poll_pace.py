"""Says how soon a cluster may be polled again."""

from datetime import UTC, datetime, timedelta

from tracker.core.backoff import Backoff
from tracker.daemon.request_budget import FULL_POLL, RequestBudget
from tracker.schedulers.base import ClusterSettings

LONG_AGO = datetime.min.replace(tzinfo=UTC)
_LONGEST_BACKOFF = timedelta(minutes=2)


class PollPace:
    """A `PollPace` is told about each poll of one cluster, and applies the cluster's limits."""

    def __init__(self, settings: ClusterSettings, last_poll: datetime | None) -> None:
        self.failures = 0
        """How many polls in a row have failed."""
        self._settings = settings
        self._last_poll = self._last_full_poll = last_poll or LONG_AGO
        self._budget = RequestBudget(settings.max_requests_per_minute)
        interval = settings.poll_interval
        self._backoff = Backoff(interval, max(interval, _LONGEST_BACKOFF))

    def note_poll(self, requests: int, now: datetime, *, is_full: bool) -> None:
        """Note that a poll has just ended, whether or not it got an answer."""
        self._budget.spend(requests, now)
        self._last_poll = now
        if is_full:
            self._last_full_poll = now

    def allows_at(self, requests: int, now: datetime) -> datetime:
        """Return the time from which a poll that makes this many requests is allowed."""
        if now < self._last_poll:  # The clock has been set back.
            return LONG_AGO
        affordable = self._budget.allows_at(requests) or LONG_AGO
        if self._settings.poll_interval < self._budget.time_to_earn(FULL_POLL):
            affordable = min(affordable, self.routine_at)  # The user has asked for more polls.
        return max(self._last_poll + self._settings.min_query_interval, affordable)

    def retry_at(self, now: datetime) -> datetime:
        """Return when to try again after a failure. The pause grows with each."""
        if now < self._last_poll:
            return LONG_AGO
        pause = max(self._settings.min_query_interval, self._backoff.after(self.failures))
        return self._last_poll + pause

    @property
    def routine_at(self) -> datetime:
        return self._last_full_poll + self._settings.poll_interval

    def has_passed(self, pause: timedelta, now: datetime) -> bool:
        """Return whether the last full poll is this long ago, or in the future of the clock."""
        return not self._last_full_poll <= now < self._last_full_poll + pause
