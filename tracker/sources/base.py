"""What the tracker needs from a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import ClassVar, Generic, NamedTuple, TypeVar

from tracker.core.errors import InputError, ServiceError
from tracker.core.job import Verdict
from tracker.core.policy import PLAIN, Policy
from tracker.core.public import Job
from tracker.core.records import AdoptableJob, Observation
from tracker.core.request import AdoptRequest, Request
from tracker.core.validation import PositiveDuration, Strict
from tracker.jobfiles.verification import Verification, VerificationInput
from tracker.reporters.base import AnyReporter
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster

MAX_OBSERVATIONS = 2000
FAILURES = (QueryFailedError, ServiceError, InputError)


class SourceSettings(Strict):
    kind: str
    cluster: str
    poll_interval: PositiveDuration = timedelta(seconds=30)


class ActiveJob(NamedTuple):
    job: Job
    verdict: Verdict | None
    """The scheduler's, if the job waits for the source's own."""


class PollInput(NamedTuple):
    now: datetime
    cursor: str | None
    """That of the last findings that were stored."""
    live: Callable[[], Sequence[ActiveJob]]
    """Reads the source's jobs that have not ended."""
    known: Callable[[Sequence[str]], Collection[str]]
    """Reads which of these keys its jobs have, ended or not."""


class Adoption(NamedTuple):
    listing: AdoptableJob
    request: AdoptRequest
    policy: Policy = PLAIN
    """What the source wants besides."""


class JobToSubmit(NamedTuple):
    """A job to submit. One whose key is known is skipped."""

    request: Request
    policy: Policy = PLAIN
    problem: str | None = None
    """Why it cannot be run. It is stored all the same, and fails as `rejected`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PollResult:
    adoptions: Sequence[Adoption] = ()
    """Those that are tracked already are skipped."""
    orders: Sequence[JobToSubmit] = ()
    cancels: Mapping[int, str] = field(default_factory=dict)
    """By job, with the cause."""
    observations: Sequence[Observation] = ()
    """In order. Up to `MAX_OBSERVATIONS` are stored in one transaction with the cursor."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """For the jobs that are sighted for the first time."""
    cursor: str | None = None
    more: bool = False
    """It should be polled again at once."""
    error: str | None = None
    """What went wrong, though these findings are good."""


S = TypeVar("S", bound=SourceSettings)


class Source(ABC, Generic[S]):
    Settings: type[S]
    scheduler: ClassVar[str | None] = None
    """The only one that it works with."""
    follows: ClassVar[bool] = False
    """Its jobs move by its sightings, not by the cluster's polls."""
    verifies_from_polls: ClassVar[bool] = False
    """`verify` works from what the last poll fetched, so it is called after each poll."""

    def __init__(
        self, name: str, settings: S, cluster: Cluster, now: Callable[[], datetime]
    ) -> None:
        self.name = name
        self.settings = settings
        self.cluster = cluster
        self.now = now

    def own_reporters(self, configured: Mapping[str, AnyReporter]) -> Sequence[AnyReporter]:
        """Reporters of its own, which tell the upstream about its jobs."""
        return ()

    def folders(self) -> Collection[str]:
        """Those that it keeps, and so cannot share with another source."""
        return ()

    def verify(self, subject: VerificationInput) -> Verification | None:
        """For a second opinion that comes from the job's files, and so need not wait for a poll."""
        return None

    def aborting(self) -> AbstractContextManager[None]:
        return self.cluster.shell.aborting()

    @abstractmethod
    def poll(self, poll_input: PollInput) -> PollResult | None:
        """Changes nothing outside. None if it is too soon to ask. Raises one of `FAILURES`."""

    @abstractmethod
    def check_health(self) -> str:
        """Says how it is, for `tracker doctor`; or raises as `poll` does."""
