"""The interface that a source implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

from tracker.core.errors import InputError, ServiceError
from tracker.core.job import Verdict
from tracker.core.policy import PLAIN, Policy
from tracker.core.public import Job
from tracker.core.records import AdoptableJob, Description, Observation
from tracker.core.request import AdoptRequest, Request
from tracker.core.spec import Spec
from tracker.core.states import Trouble
from tracker.core.validation import PositiveDuration, Strict
from tracker.hosts.base import HostDownError
from tracker.jobfiles.verification import Verification, VerificationInput
from tracker.reporters.base import AnyReporter
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster

MAX_OBSERVATIONS = 2000
"""The maximum number of observations that are stored in one transaction."""
FAILURES = (QueryFailedError, HostDownError, ServiceError, InputError)
"""The errors that a source may raise. Each marks it as unhealthy, and changes no job."""


class SourceSettings(Strict):
    kind: str
    cluster: str
    poll_interval: PositiveDuration = timedelta(seconds=30)


class ActiveJob(NamedTuple):
    """A live job that came from the source."""

    job: Job
    verdict: Verdict | None
    """The scheduler's verdict, if the job waits for the source to verify it."""


class PollInput(NamedTuple):
    """What a source is given for one poll."""

    now: datetime
    cursor: str | None
    """The cursor of the last result that was stored."""
    live: Callable[[], Sequence[ActiveJob]]
    """A function that reads the source's jobs that have not ended."""
    known: Callable[[Sequence[str]], Collection[str]]
    """A function that returns those of some keys that the source's jobs have, ended or not."""
    recent: Callable[[int, Sequence[str]], Sequence[Job]] = lambda after, keys: ()
    """A function that reads the source's jobs that follow an id or have one of some keys."""
    left_behind: Callable[[], Sequence[ActiveJob]] = lambda: ()
    """A function that reads the source's live jobs on the clusters that it had before."""


class Adoption(NamedTuple):
    """A job in the scheduler's queue or accounting that the source wants tracked."""

    listing: AdoptableJob
    request: AdoptRequest
    policy: Policy = PLAIN
    """How the source wants the job treated, beyond what the request says."""


class JobToSubmit(NamedTuple):
    """A job that the source wants run. It is skipped if its key is known already."""

    request: Request
    policy: Policy = PLAIN
    problem: str | None = None
    """Why the job cannot be run. It is stored all the same, and fails as `rejected`."""
    purpose: str = ""
    """What a dry run says that the job is for."""


class Errand(NamedTuple):
    """A change outside the database that a poll calls for. It must be safe to repeat."""

    description: str | None
    """These words complete a sentence that begins with "would". A dry run omits one with none."""
    run: Callable[[], None]
    """This may raise `OSError`, or one of `FAILURES`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PollResult:
    """What a source found in one poll. The engine stores it and acts on it."""

    adoptions: Sequence[Adoption] = ()
    """The jobs to adopt. Those that are tracked already are skipped."""
    to_submit: Sequence[JobToSubmit] = ()
    cancels: Mapping[int, str] = field(default_factory=dict)
    """The ids of the jobs to cancel, each with the cause."""
    observations: Sequence[Observation] = ()
    """Events in the order in which they happened. The last batch is committed with the cursor."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The labels for jobs that are observed for the first time."""
    descriptions: Sequence[Description] = ()
    errands: Sequence[Errand] = ()
    """These are run in order, before the jobs of `to_submit` are stored."""
    cursor: str | Callable[[], str] | None = None
    """A function is called after the errands, so that the cursor can record what they did."""
    more: bool = False
    """True if the source should be polled again at once."""
    error: str | None = None
    """A fault that the poll met, although the rest of this result is good."""
    trouble: Trouble = Trouble.UNREACHABLE
    """What kind of fault that is."""


class ReadyJob(NamedTuple):
    """A job of the source's that is about to be submitted."""

    id: int
    spec: Spec
    labels: Mapping[str, str]


class AmendmentInput(NamedTuple):
    """What a source is given before a batch of submissions."""

    jobs: Sequence[ReadyJob]
    cursor: str | None
    """The source's cursor, which is all that it has of its polls if another process makes them."""
    pass_began: datetime
    """This is the same for all the batches of a pass, which can share their queries by it."""


class Amendment(NamedTuple):
    """What to submit for a job. It holds for one submission, and the stored spec stays as it is."""

    spec: Spec
    note: str | None = None
    """What was chosen and why, for the job's history."""
    explain_refusal: Callable[[str], str | None] = lambda refusal: None
    """This returns why a job that the scheduler has refused should wait, or None to let it fail."""


class Deferral(NamedTuple):
    """The job must not be submitted yet."""

    why: str


S = TypeVar("S", bound=SourceSettings)


class Source(ABC, Generic[S]):
    """Somewhere that jobs come from, such as a CI service. A source never uses the database."""

    Settings: type[S]
    scheduler: ClassVar[str | None] = None
    """The only scheduler that this source works with, if it does not work with all."""
    needs_this_machine: ClassVar[str | None] = None
    """Why the source cannot work with a cluster that is reached over SSH, if it cannot."""
    follows: ClassVar[bool] = False
    """True if the source's jobs change by its observations, and not by the cluster's polls."""
    verifies_from_polls: ClassVar[bool] = False
    """True if `verify` works from what the last poll fetched. It is then called after each poll."""
    awaits_ends: ClassVar[bool] = True
    """True if someone waits for each of the source's jobs, as for a step of a build."""
    amends: ClassVar[bool] = False
    """True if `amend` is to be called before the source's jobs are submitted."""
    glance_interval: ClassVar[timedelta | None] = None
    """How often `has_news` is to be called between polls, if at all."""

    def __init__(
        self, name: str, settings: S, cluster: Cluster, now: Callable[[], datetime]
    ) -> None:
        self.name = name
        self.settings = settings
        self.cluster = cluster
        self.now = now

    def own_reporters(self, configured: Mapping[str, AnyReporter]) -> Sequence[AnyReporter]:
        """Return the reporters that the source brings, which tell its service about its jobs."""
        return ()

    def directories(self) -> Collection[str]:
        """Return the directories that the source manages, which no other source may use."""
        return ()

    def settings_files(self) -> Sequence[Path]:
        """Return the files that the source read when it was built. A change builds it again."""
        return ()

    def max_active(self, group: str) -> int | None:
        """Return the cap that the source's own settings put on a group, if any."""
        return None

    def sample_requests(self) -> Mapping[str, Request]:
        """Return a job for `tracker doctor` to check, for each named part of the settings."""
        return {}

    def has_news(self, poll_input: PollInput) -> bool:
        """Return whether the next poll should come at once. Ask no service, or raise as `poll`."""
        return False

    def amend(self, subject: AmendmentInput) -> Mapping[int, Amendment | Deferral]:
        """Decide, by id, which jobs to submit in another form or later. Change and raise nothing.

        The cluster's worker calls this, perhaps while the source is being polled.
        """
        return {}

    def verify(self, subject: VerificationInput) -> Verification | None:
        """Begin to verify one of the source's jobs, whose policy asks for verification."""
        return None

    def aborting(self) -> AbstractContextManager[None]:
        """Return a context in which the source's commands and requests are cut short."""
        return self.cluster.host.aborting()

    @abstractmethod
    def poll(self, poll_input: PollInput) -> PollResult | None:
        """Find out what is new, without changing anything. Return None if it is too soon to ask.

        Raise one of `FAILURES` if the poll fails.
        """

    @abstractmethod
    def check_health(self) -> str:
        """Describe the source's state for `tracker doctor`, or raise as `poll` does."""


def printable(text: str, max_length: int) -> str:
    """Return the start of a text that anyone may have written, as one printable line."""
    return "".join(c if c.isprintable() else " " for c in text[:max_length])
