"""Decides when to look for the end of the jobs that something waits for.

A job that is killed outright, or that has no wrapper, leaves no hint. So every awaited job is
polled, less often as it gets older, and a hint only makes it count as young again.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from tracker.context import ClusterSession
from tracker.core.states import State
from tracker.hosts.base import HostDownError
from tracker.jobfiles.hints import HintReader
from tracker.store import awaited
from tracker.store.awaited import AwaitedJob, Interests
from tracker.system import log
from tracker.system.files import describe

MOST_FOR_A_NARROW_POLL = 500

_LONGEST_DELAY = timedelta(seconds=2)
_SHARE_OF_RUN_TIME = 0.02
"""An end is noticed within `_LONGEST_DELAY`, or this share of the run time if that is more."""
_TIME_TO_ACT = timedelta(seconds=0.3)
"""This much of that delay is left for the poll itself, and for the news to reach the waiter."""
_SHORTEST_PAUSE = timedelta(seconds=0.02)
_LONGEST_HINT_PAUSE = timedelta(seconds=0.5)
_TRUST_IN_HINTS = timedelta(seconds=10)
"""For this long after a hint, new jobs are expected to leave one too, and get no early polls."""
_PAUSE_AFTER_ERROR = timedelta(minutes=1)
_REST = 4
"""Polls, and looks for hints, are at least this many times as far apart as the last one took."""


class EndWatch:
    """An `EndWatch` knows one cluster's awaited jobs, and when to poll them or look for hints."""

    def __init__(self, session: ClusterSession) -> None:
        self.jobs: Sequence[AwaitedJob] = ()
        """The awaited jobs, or the youngest of them if there are too many for a narrow poll."""
        self.poll_at: datetime | None = None
        self.hints_at: datetime | None = None
        """These two times are None if no job is awaited."""
        self._session = session
        self._shortest = max(session.cluster.settings.min_query_interval, _SHORTEST_PAUSE)
        self._reader = HintReader(session.cluster.host)
        self._polled_at = self._rested_at = self._hints_rested_at = session.context.now()
        self._hinted_at: dict[str, datetime] = {}
        self._covered: set[int] = set()
        """The jobs that were awaited at the last poll. Hints about others have been ignored."""
        self._hint_error: str | None = None
        self._trusts_hints_until = self._polled_at

    @property
    def has_many(self) -> bool:
        return len(self.jobs) > MOST_FOR_A_NARROW_POLL

    def refresh(self, also: Collection[int] = ()) -> None:
        """Find out which jobs are awaited now. Those in `also` count as awaited too."""
        context, cluster = self._session.context, self._session.cluster
        interests = Interests(
            has_max_active=cluster.settings.max_active is not None,
            limited_groups=[name for name, it in context.config.groups.items() if it.max_active],
            sources=[
                name
                for name, source in context.sources.items()
                if source.awaits_ends and source.cluster.name == cluster.name
            ],
            job_ids=also,
        )
        with context.database.read() as connection:
            self.jobs = awaited.find(
                connection, cluster.name, interests, MOST_FOR_A_NARROW_POLL + 1
            )
        hinted_at = self._hinted_at
        self._hinted_at = {j.token: hinted_at[j.token] for j in self.jobs if j.token in hinted_at}
        self._plan()

    def note_poll(self, began: datetime, took: timedelta) -> None:
        """Note a poll that has looked at all the awaited jobs. Call `refresh` next."""
        self._polled_at, self._rested_at = began, began + took * _REST
        self._covered = {job.id for job in self.jobs}

    def look_for_hints(self) -> None:
        """Read the new hints. If that fails, the polls alone notice ends."""
        context, error = self._session.context, None
        began = context.now()
        try:
            found = self._reader.read()
        except (OSError, HostDownError) as failure:
            found, error = (), describe(failure) if isinstance(failure, OSError) else str(failure)
        if error and error != self._hint_error:
            log.warning("hints_unreadable", cluster=self._session.cluster.name, error=error)
        now, self._hint_error = context.now(), error
        if found is None or (found and self.has_many):
            found = [job.token for job in self.jobs[:1]]  # Any poll is for all the awaited jobs.
        if hinted := {job.token: now for job in self.jobs if job.token in found}:
            # A hint that still waits for its poll keeps its time, or more would put that off.
            unpolled = {token: at for token, at in self._hinted_at.items() if at > self._polled_at}
            self._hinted_at |= hinted | unpolled
            self._trusts_hints_until = now + _TRUST_IN_HINTS
        youngest = min((now - self._last_news(job) for job in self.jobs), default=timedelta(0))
        pause = min(max(youngest / 10, self._shortest / 5, _SHORTEST_PAUSE), _LONGEST_HINT_PAUSE)
        rest = _PAUSE_AFTER_ERROR if error else (now - began) * _REST
        self._hints_rested_at = now + max(pause, rest)
        self._plan()

    def _plan(self) -> None:
        due = min(map(self._due, self.jobs), default=None)
        self.poll_at = due and max(due, self._rested_at)
        self.hints_at = due and self._hints_rested_at

    def _due(self, job: AwaitedJob) -> datetime:
        """Return when a poll should next look at this job."""
        polled_at, news = self._polled_at, self._last_news(job)
        age, is_hinted = polled_at - news, job.token in self._hinted_at
        if is_hinted and age < timedelta(0):
            return news + self._shortest / 5  # The scheduler needs a moment to hear of the end.
        pause = _LONGEST_DELAY - _TIME_TO_ACT
        if is_hinted or polled_at >= self._trusts_hints_until:
            if age < timedelta(0):  # It has been submitted since, and needs a moment to start.
                return min(news, self._session.context.now()) + min(2 * self._shortest, pause)
            pause = min(age / 2, pause)
        # A queued job may start and fail at any moment, however long it has waited.
        if job.id in self._covered and job.state is not State.SUBMITTED and not job.has_wish:
            run_time = min(age, polled_at - job.changed_at)
            pause = max(pause, run_time * _SHARE_OF_RUN_TIME - _TIME_TO_ACT)
        return polled_at + pause

    def _last_news(self, job: AwaitedJob) -> datetime:
        """Return when the job left its hint, or else when it was submitted."""
        return self._hinted_at.get(job.token) or job.submitted_at or job.changed_at
