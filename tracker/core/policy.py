"""A policy says how the tracker treats a job.

It is set when the job is created, and never changes.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

from tracker.core.backoff import Backoff
from tracker.core.notifications import When
from tracker.core.serialization import Stored
from tracker.core.states import Reason

NOT_THE_JOBS_FAULT = (Reason.NODE_FAILURE, Reason.PREEMPTED)
"""A job that has retries is always retried after a failure for one of these reasons."""
RETRIABLE = (
    *NOT_THE_JOBS_FAULT,
    *(Reason.EXIT_CODE, Reason.SIGNAL, Reason.TIMEOUT, Reason.OUT_OF_MEMORY, Reason.SCHEDULER),
    Reason.CHECK_FAILED,
)
"""A job can be retried after a failure for one of these reasons.

`lost` is not among them, because another attempt needs proof that the last one is over.
"""

_MAX_DELAY = timedelta(minutes=30)


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy(Stored):
    retries: int = 0
    retry_on: tuple[str, ...] = ()
    retry_seconds: float = 0
    gated: bool = False
    """True if the job needs admission, because it has a group, a hook, a dependency or uploads."""
    prepare: bool = False
    cleanup: bool = False
    adopted: bool = False
    """True if someone else submitted the job."""
    handed_over: bool = False
    """True if someone else submitted the job on hold, for the tracker to release."""
    read_only: bool = False
    single_use: bool = False
    """True if the job is a CI runner, which cannot be run again."""
    reviewed: tuple[str, ...] = ()
    """These verdicts need verification. Each is `finished`, or the reason for a failure."""
    scheduler_log: str | None = None
    """This is the file in which the scheduler will record how an adopted job ended."""
    memory_factor: float | None = None
    """A retry after `out_of_memory` asks for this many times the memory, up to the cap."""
    memory_cap_mb: int | None = None
    time_factor: float | None = None
    """A retry after `timeout` asks for this many times the time, up to the cap."""
    time_cap_seconds: int | None = None
    notify: When | None = None
    uploads: bool = False
    downloads: bool = False
    keeps_output: bool = False
    """True if the job runs on another machine, so the end of its output is copied to this one."""

    @property
    def fetches(self) -> bool:
        """Return whether something is fetched from the job's host before the job ends."""
        return self.downloads or self.keeps_output

    @property
    def raises_limits(self) -> bool:
        return bool(self.memory_factor or self.time_factor)

    def with_uploads(self) -> Self:
        """Return the policy for a job that has uploads, which are sent once it is admitted."""
        return replace(self, gated=True, uploads=True)

    def delay(self, retry: int) -> timedelta:
        """Return how long to wait before the given retry, which is counted from 1."""
        first = timedelta(seconds=self.retry_seconds)
        return Backoff(first, max(first, _MAX_DELAY)).after(retry)


PLAIN = Policy()
