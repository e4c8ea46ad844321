"""A stoppage keeps a pool whose runners fail from using up one allocation after another."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from tracker.core.backoff import Backoff
from tracker.sources.runners.verdicts import Failure, Severity

_TOO_MANY = 3
_BETWEEN_TRIALS = Backoff(first=timedelta(minutes=10), longest=timedelta(hours=1))


class Record(BaseModel, frozen=True):
    """The failures of a pool's runners since one of them last took a CI job."""

    set_up: str
    """The record holds only while the settings and the runner's version have this digest."""
    failures: int = 0
    why: str = ""
    job_id: int = 0
    stops: int = 0
    """How often the pool has been stopped. It is not stopped while this is 0."""
    next_trial: datetime | None = None
    """A stopped pool may have one runner from this time on. None means never."""

    @property
    def is_stopped(self) -> bool:
        return self.stops > 0

    @property
    def is_final(self) -> bool:
        return self.is_stopped and self.next_trial is None

    def allows_trial(self, now: datetime) -> bool:
        return self.next_trial is not None and self.next_trial <= now

    def is_stale(self, now: datetime) -> bool:
        """Return whether a trial has been due for so long that the failures say little."""
        return self.allows_trial(now - _BETWEEN_TRIALS.longest)

    def after(self, failure: Failure, job_id: int, now: datetime) -> "Record":
        """Return the record with one more failure."""
        if self.is_final:
            return self
        stops, next_trial, failures = self.stops, self.next_trial, self.failures + 1
        is_too_many = failure.severity is Severity.CERTAIN or failures >= _TOO_MANY
        if failure.severity is Severity.FINAL:
            stops, next_trial = stops + 1, None
        # Runners that were already in the queue when the pool was stopped do not prolong that.
        elif is_too_many and (not self.is_stopped or self.allows_trial(now)):
            stops, next_trial = stops + 1, now + _BETWEEN_TRIALS.after(stops + 1)
        return Record(
            set_up=self.set_up,
            failures=failures,
            why=failure.why,
            job_id=job_id,
            stops=stops,
            next_trial=next_trial,
        )
