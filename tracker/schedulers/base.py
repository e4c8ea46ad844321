"""What the tracker needs from a scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

from pydantic import Field

from tracker.core.arrays import Array
from tracker.core.errors import InputError
from tracker.core.records import AdoptableJob, SchedulerRecord, SubmitResult
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.core.validation import Duration, PositiveDuration, Strict
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import SchedulerVariables
from tracker.system.shell import Shell


class QueryFailedError(Exception):
    """A query failed, or gave an answer that cannot be trusted."""


class ClusterSettings(Strict):
    scheduler: str
    poll_interval: PositiveDuration = timedelta(seconds=30)
    min_query_interval: Duration = timedelta(seconds=1)
    lost_after: Duration = timedelta(minutes=5)
    check_grace: Duration = timedelta(minutes=1)
    command_timeout: PositiveDuration = timedelta(seconds=60)
    max_active: int | None = Field(None, ge=1)
    max_submitting: int = Field(1, ge=1, le=16)
    retry_delay: Duration = timedelta(seconds=10)
    cancel_suspended: bool = False
    stuck_after: Duration | None = None

    @property
    def stuck_threshold(self) -> timedelta:
        """How long something may stay unresolved before it needs a person."""
        if self.stuck_after is not None:
            return self.stuck_after
        return max(self.lost_after, 3 * self.min_query_interval)


@dataclass(frozen=True, slots=True, kw_only=True)
class NativeOptions:
    """What a job asks for in the scheduler's own terms, as far as the tracker must know."""

    options: tuple[str, ...] = ()
    """The job's scheduler options, in the form in which they will be passed."""
    name: str | None = None
    workdir: str | None = None
    output: str | None = None
    error: str | None = None
    hold: bool = False
    realm: str = ""
    array: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that beat the submitter's, and yield to the request's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    job_id: int
    """Of an array, that of the first task in this submission."""
    token: str
    spec: Spec
    wrapper: Path
    directives: Sequence[str]
    """The comment lines at the top of the script, which the wrapper has too."""
    default_output: str
    """A pattern, like the spec's."""
    scheduler_log: Path
    """A private file for whatever the scheduler itself writes about the job."""
    array: Array | None
    """The tasks to submit. Without native arrays there is one, and `token` is its own."""
    array_id: int | None
    environment: Mapping[str, str]
    overridden: Sequence[str]
    """The names of the variables that the user set for this job."""
    limits: dict[str, int]
    """The submitter's, as `tracker.limits` has them."""


class AccountingQuery(NamedTuple):
    """A job that has left the queue."""

    native_id: str
    since: datetime
    """It was submitted no earlier, by the scheduler's clock or else by ours."""
    scheduler_log: str | None
    """The submission's, or the one that it was adopted with."""


@dataclass(frozen=True, slots=True)
class ActionFailure:
    message: str
    final: bool = False
    """Asking again is pointless."""


S = TypeVar("S", bound=ClusterSettings)


class Scheduler(ABC, Generic[S]):
    """One cluster. One thread at a time acts, and up to `max_submitting` submit."""

    Settings: type[S]
    variables: ClassVar[SchedulerVariables] = SchedulerVariables()
    keeps_outcomes_in_logs: ClassVar[bool] = False
    default_variables: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the submitter's variables that set defaults, even with `--export none`."""

    def __init__(
        self, name: str, settings: S, state_dir: Path, environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self.settings = settings
        self.state_dir = state_dir
        self.environment = environment
        """The tracker's own, without its secrets."""
        self.shell = Shell(settings.command_timeout)

    @abstractmethod
    def check_installed(self) -> None:
        """Raises `InputError` if a command is missing."""

    @abstractmethod
    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        """Raises `InputError` for whatever it cannot do, or would break the handshake."""

    @abstractmethod
    def submit(self, submission: Submission) -> SubmitResult:
        """Submits the wrapper on hold, in such a way that `queue` reports its token."""

    @abstractmethod
    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        """All the jobs that it has of our user and of these, or `CouldNotTellError`."""

    @abstractmethod
    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """A record per run, oldest first, or one that counts `restarts`; none if it has none.

        One that is not final says that the verdict is still to come. A failure whose reason is
        `lost` says that the job is over, and that the scheduler does not know how it fared.
        """

    @abstractmethod
    def act(
        self, action: Action, realm: str, native_ids: Sequence[str]
    ) -> dict[str, ActionFailure]:
        """Safe to repeat. Only a later poll shows that it worked."""

    def directives_for(self, lines: Sequence[str], spec: Spec) -> Sequence[str]:
        """The directives, less any that the scheduler would refuse beside the job's options."""
        return lines

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        """For adopting jobs of any user, ended ones too. An array's id means all of its tasks.

        `scheduler_log` is a pattern, for a scheduler that keeps outcomes nowhere else.
        """
        raise self._nothing_to_adopt()

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        """For adopting whatever is in the queue."""
        raise self._nothing_to_adopt()

    def can_never_start(self, detail: str) -> bool:
        """Whether a queued job's `detail` says that waiting will not help."""
        return False

    def check_health(self) -> str:
        """Says how it is, for `tracker doctor`; or raises `CouldNotTellError`."""
        return "ready"

    def maintain(self) -> None:
        """Does what only this host can, while a tracker on another has the cluster's lease."""
        return

    def forget(self, native_ids: Sequence[str]) -> None:
        """Removes whatever the adapter keeps about jobs that have been pruned."""
        return

    def _nothing_to_adopt(self) -> InputError:
        return InputError(f"only the tracker submits to {self.name}, so there is nothing to adopt")
