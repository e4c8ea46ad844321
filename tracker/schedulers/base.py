"""What the tracker needs from a scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from tracker.core.evidence import Answer, Record
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.core.validation import Duration, PositiveDuration, Strict
from tracker.shell import Shell


class CouldNotTellError(Exception):
    """A query failed, or gave an answer that cannot be trusted."""


class ClusterSettings(Strict):
    scheduler: str
    poll_interval: PositiveDuration = timedelta(seconds=30)
    min_query_interval: Duration = timedelta(seconds=1)
    lost_after: Duration = timedelta(minutes=5)
    command_timeout: PositiveDuration = timedelta(seconds=60)


@dataclass(frozen=True, slots=True, kw_only=True)
class Asked:
    """What a job asks for in the scheduler's own terms, as far as the tracker must know."""

    options: tuple[str, ...] = ()
    """The job's scheduler options, in the form in which they will be passed."""
    name: str | None = None
    workdir: str | None = None
    output: str | None = None
    error: str | None = None
    hold: bool = False
    realm: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    token: str
    spec: Spec
    wrapper: Path
    directives: Sequence[str]
    """The comment lines at the top of the script, which the wrapper has too."""
    default_output: Path
    environment: Mapping[str, str]
    overridden: Sequence[str]
    """The names of the variables that the user set for this job."""


@dataclass(frozen=True, slots=True)
class Refusal:
    message: str
    final: bool = False
    """Asking again is pointless."""


S = TypeVar("S", bound=ClusterSettings)


class Scheduler(ABC, Generic[S]):
    """One cluster. Only one thread at a time submits, queries or acts."""

    Settings: type[S]
    run_variable: ClassVar[str | None] = None
    """The variable in which a job finds how many runs came before its own."""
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
        self, directives: Sequence[str], flags: Sequence[str], environment: Mapping[str, str]
    ) -> Asked:
        """Raises `InputError` for whatever would break the handshake."""

    @abstractmethod
    def submit(self, submission: Submission) -> Answer:
        """Submits the wrapper on hold, in such a way that `queue` reports its token."""

    @abstractmethod
    def queue(self, realm: str) -> list[Record]:
        """All of our user's jobs that the scheduler has, or `CouldNotTellError`."""

    @abstractmethod
    def accounting(self, realm: str, native_ids: Sequence[str]) -> list[Record]:
        """A record per run, oldest first; none if there is no accounting."""

    @abstractmethod
    def act(self, action: Action, realm: str, native_ids: Sequence[str]) -> dict[str, Refusal]:
        """Safe to repeat. Only a later poll shows that it worked."""
