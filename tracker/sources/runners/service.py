"""What the runners' mechanism needs from a CI service."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from tracker.system.http import Http


class Status(Enum):
    WAITING = auto()
    """The CI job needs only a runner."""
    NOT_READY = auto()
    RUNNING = auto()
    PASSED = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    CANCELLED = auto()

    @property
    def ended(self) -> bool:
        return self not in (Status.WAITING, Status.NOT_READY, Status.RUNNING)


class JobRef(NamedTuple):
    """All that is needed to ask the service about a CI job. No part may hold a space."""

    repository: str
    """The repository or project, as the settings spell it."""
    run: str
    """The id of the workflow run or the pipeline."""
    id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class CiJob:
    """A job of the CI service. Its name, workflow and branch may hold any text."""

    ref: JobRef
    status: Status
    words: str
    """The service's own word for the status, such as `timed_out`."""
    name: str
    workflow: str | None = None
    branch: str | None = None
    commit: str
    url: str | None
    profile: str | None
    """The profile that the job names, as the settings spell it."""
    obstacle: str | None = None
    """Why that profile's runners cannot take the job all the same, such as a second label."""
    runner: str | None = None
    """The name of the runner that has taken the job, if the service tells it."""
    queued_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None


class Pool(NamedTuple):
    """The runners of one pool can all take the same CI jobs."""

    profile: str
    scope: str
    """This is what `CiService.scope_of` returns for the repositories that they serve."""


class RunnerFacts(NamedTuple):
    """What a service is told about one runner."""

    name: str
    """No two runners have the same name. It is the key of the runner's job."""
    pool: Pool
    started_for: JobRef | None = None
    """The CI job whose waiting led to this runner, which may have taken another."""
    created_at: datetime | None = None
    said_job: str | None = None
    """What `job_in` printed on the node, once the runner had taken a CI job."""


@dataclass(slots=True, kw_only=True)
class Listing:
    """The CI jobs that wait or run."""

    jobs: list[CiJob] = field(default_factory=list)
    incomplete: set[str] = field(default_factory=set)
    """Jobs may be missing for these scopes, so none of their runners is taken to be needless."""
    refused: dict[str, str] = field(default_factory=dict)
    """The scopes that must not be served, such as a public repository, each with the cause."""
    blocked: dict[str, str] = field(default_factory=dict)
    """The profiles whose runners must not start, each with a cause that authors may be told."""
    mistakes: list[str] = field(default_factory=list)
    """The errors that will last until a person corrects the settings or the token."""
    errors: list[str] = field(default_factory=list)


class CiService(ABC):
    """A CI service. Only `register`, `withdraw` and `tell` may change anything.

    Each method may raise a `ServiceError`, or `InputError` for a mistake in the settings. An
    `UnreachableError` ends the poll, whereas any other error affects only one runner.
    """

    title: ClassVar[str]
    """The service's name in messages."""
    functions: ClassVar[str]
    """The text of the shell functions that `runner.sh` describes."""
    tells_each_run: ClassVar[bool] = False
    """True if what `tell` says shows in one run, and not in all the runs of its commit."""
    http: Http

    @abstractmethod
    def scope_of(self, repository: str) -> str:
        """Return a word that is the same for all the repositories that one runner can serve."""

    @abstractmethod
    def arguments(self, profile: str) -> Sequence[str]:
        """Return the arguments for the shell functions. Anyone may see them."""

    @abstractmethod
    def version(self) -> str:
        """Return the version of the installed runner, or raise `InputError` if there is none.

        Each poll calls this. A new version ends a stoppage.
        """

    @abstractmethod
    def list_jobs(self, expected: Collection[JobRef]) -> Listing:
        """List the CI jobs. Those in `expected` were waiting, and must not be missed by a race."""

    def can_spare_a_poll(self) -> bool:
        """Return whether the rate limit leaves room for a poll before its time."""
        return True

    @abstractmethod
    def fetch(self, ref: JobRef) -> CiJob | None:
        """Fetch one CI job, or return None if the service does not know it."""

    @abstractmethod
    def find_taken(self, runner: RunnerFacts) -> CiJob | None:
        """Find the CI job that a runner has taken, even if that has ended, or return None."""

    def has_taken_another(self, runner: RunnerFacts, first: JobRef) -> bool:
        """Return whether a runner's output says that it has gone on to another CI job."""
        return False

    @abstractmethod
    def register(self, runner: RunnerFacts) -> bytes:
        """Return the secret with which a runner connects. An earlier try may have been cut short.

        Raise `RefusedError` or `InputError` if no runner can be registered until a person acts.
        """

    def withdraw(self, runner: RunnerFacts) -> bool:
        """Remove a runner's registration, if it has one. Return False if the runner is busy."""
        return True

    @abstractmethod
    def tell(self, job: JobRef, commit: str, profile: str, problem: str | None) -> None:
        """Show a CI job's author why it gets no runner, or with None that this is over.

        This may be repeated. Raise `RefusedError` if another try would not help.
        """

    @abstractmethod
    def check_health(self) -> str:
        """Check the token's permissions and the runner's version, for `tracker doctor`."""
