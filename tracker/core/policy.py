"""How the tracker is to treat a job. It is fixed when the job is created."""

from dataclasses import dataclass
from datetime import timedelta

from tracker.core.backoff import Backoff
from tracker.core.serialization import Stored
from tracker.core.states import Reason

NOT_THE_JOBS_FAULT = (Reason.NODE_FAILURE, Reason.PREEMPTED)
RETRIABLE = (
    *NOT_THE_JOBS_FAULT,
    *(Reason.EXIT_CODE, Reason.SIGNAL, Reason.TIMEOUT, Reason.OUT_OF_MEMORY, Reason.SCHEDULER),
    Reason.CHECK_FAILED,
)
"""`lost` is not among them: another attempt needs proof that the last one is over."""

_MAX_DELAY = timedelta(minutes=30)


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy(Stored):
    retries: int = 0
    retry_on: tuple[str, ...] = ()
    retry_seconds: float = 0
    gated: bool = False
    """It has a group, a hook or a dependency, so it goes through the stages."""
    prepare: bool = False
    cleanup: bool = False
    adopted: bool = False
    """Someone else submitted it."""
    handed_over: bool = False
    """They submitted it on hold, for the tracker to release."""
    read_only: bool = False
    reviewed: tuple[str, ...] = ()
    """The ends that wait for a second opinion: `finished`, or reasons for a failure."""
    scheduler_log: str | None = None
    """For an adopted job: the file in which its scheduler will say how it ended."""

    def delay(self, retry: int) -> timedelta:
        first = timedelta(seconds=self.retry_seconds)
        return Backoff(first, max(first, _MAX_DELAY)).after(retry)


PLAIN = Policy()
