"""This module defines the interface that every reporter implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

from tracker.core.notifications import When
from tracker.core.public import Job
from tracker.core.records import AdoptableJob
from tracker.core.reports import Ending, Report
from tracker.core.spec import Spec
from tracker.core.validation import PositiveDuration, Strict
from tracker.system.http import Http


class ReporterSettings(Strict):
    kind: str
    timeout: PositiveDuration = timedelta(seconds=30)


class JobFacts(NamedTuple):
    """These facts are known when a job is created, and decide which reporters are told about it."""

    cluster: str
    source: str
    group: str | None
    labels: Mapping[str, str]
    notify: When | None = None


@dataclass(frozen=True, slots=True)
class Delivery:
    """A delivery is one report, together with the job that it is about."""

    delivery_id: str
    """The id is a UUID, which stays the same if the report is delivered again."""
    report: Report
    job: Job
    """This is the job as it was at the reported transition."""
    spec: Spec


class ResyncInput(NamedTuple):
    """A reporter may ask these questions in a resync. Each first takes a cluster's name."""

    endings: Callable[[str, datetime], Sequence[Ending]]
    """This returns how the cluster's attempts have ended since a given time, oldest first."""
    running: Callable[[str], Collection[str]]
    """This returns the native ids of the jobs that the tracker has as being in a run."""
    look_up: Callable[[str, Sequence[str]], Sequence[AdoptableJob]]
    """This asks the scheduler about anyone's jobs. It raises an error if the query fails."""


class Correction(NamedTuple):
    """A correction is one change that a resync makes to a service."""

    description: str
    """These words complete a sentence that begins with "would"."""
    make: Callable[[], None]


S = TypeVar("S", bound=ReporterSettings)


class Reporter(ABC, Generic[S]):
    """A reporter tells one service about jobs. Only one thread at a time delivers its reports."""

    Settings: type[S]
    most_at_once: ClassVar[int] = 1
    """This is the maximum number of one job's reports that one call of `deliver` is given."""
    is_for_people: ClassVar[bool] = False
    """True if the reporter is given notifications, and not the reports of transitions."""

    def __init__(
        self, name: str, settings: S, environment: Mapping[str, str], now: Callable[[], datetime]
    ) -> None:
        self.name = name
        self.settings = settings
        self.environment = environment
        """This is the tracker's own environment, without its secrets."""
        self.now = now
        self.http = Http(settings.timeout)

    @abstractmethod
    def topics(self, job: JobFacts) -> Collection[str]:
        """Return the topics to report for a job, which are states or `core.reports.HANDSHAKE`."""

    @abstractmethod
    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> str | None:
        """Deliver one job's next reports, which may have been delivered before, in whole or part.

        Return a memo, which is stored and passed back with that job's next reports. Raise a
        `ServiceError` on failure. Raise `InputError` for a missing secret, which counts as an
        outage.
        """

    @abstractmethod
    def check_health(self) -> str:
        """Describe the service's health for `tracker doctor`, or raise as `deliver` does.

        The check must change nothing.
        """

    def check_secrets(self) -> None:
        """Raise `InputError` if a secret is known to be missing or invalid. Contact no service."""
        return

    def send_test(self) -> str:
        """Send a test message at once and describe that, if the reporter is for people."""
        raise NotImplementedError

    def parts(self) -> Sequence[Self]:
        """Return the reporters that this one's table stands for, or raise `InputError`.

        Each has its own worker and its own reports, and is named `NAME` or `NAME#NUMBER`.
        """
        return [self]

    def clusters_named(self) -> Collection[str]:
        """Return the clusters that the settings name, so that they can be checked at the start."""
        return ()

    def scheduler_needed(self) -> tuple[str, str] | None:
        """Return any setting in use that needs one scheduler's commands, and that scheduler."""
        return None

    @property
    def resync_interval(self) -> timedelta | None:
        """Return how often a daemon should resync the service, or None if it never should."""
        return None

    def corrections(self, known: ResyncInput) -> Iterator[Correction]:
        """Yield what a resync should correct, and change nothing. Raise as `deliver` does."""
        yield from ()

    def aborting(self) -> AbstractContextManager[None]:
        return self.http.aborting()

    def close(self) -> None:
        self.http.close()


AnyReporter = Reporter[ReporterSettings]
