"""What the tracker needs from a reporter."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar, Generic, NamedTuple, TypeVar

from tracker.core.public import Job
from tracker.core.reports import Ending, Report
from tracker.core.spec import Spec
from tracker.core.validation import PositiveDuration, Strict
from tracker.system.http import Http


class ReporterSettings(Strict):
    kind: str
    timeout: PositiveDuration = timedelta(seconds=30)


class JobFacts(NamedTuple):
    """What is known of a job from its creation on."""

    cluster: str
    source: str
    group: str | None
    labels: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Delivery:
    delivery_id: str
    """A UUID, the same on a repeat."""
    report: Report
    job: Job
    """As it was at that transition."""
    spec: Spec


Endings = Callable[[str, datetime], Sequence[Ending]]
"""Those of a cluster's attempts since a time, oldest first."""

S = TypeVar("S", bound=ReporterSettings)


class Reporter(ABC, Generic[S]):
    """One thread at a time delivers."""

    Settings: type[S]
    most_at_once: ClassVar[int] = 1
    """How many of one job's notices it can merge."""

    def __init__(
        self, name: str, settings: S, environment: Mapping[str, str], now: Callable[[], datetime]
    ) -> None:
        self.name = name
        self.settings = settings
        self.environment = environment
        """The tracker's own, without its secrets."""
        self.now = now
        self.http = Http(settings.timeout)

    @abstractmethod
    def topics(self, job: JobFacts) -> Collection[str]:
        """Which of its transitions to queue: states, and `core.reports.HANDSHAKE`."""

    @abstractmethod
    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> str | None:
        """A job's next ones. They may have been delivered before, in whole or in part.

        Returns the memo that it will be given with that job's next. Raises a `ServiceError`; or
        `InputError` for a missing secret, which counts as an outage.
        """

    @abstractmethod
    def check_health(self) -> str:
        """Says how it is, for `tracker doctor`, and changes nothing. Raises as `deliver` does."""

    def clusters_named(self) -> Collection[str]:
        """In its settings, so that a misspelt one is found at the start."""
        return ()

    @property
    def resync_interval(self) -> timedelta | None:
        """How often a daemon is to call `sweep`, if at all."""
        return None

    def resync(self, endings: Endings) -> None:
        """Puts right what the service believes of ended jobs. Raises as `deliver` does."""

    def aborting(self) -> AbstractContextManager[None]:
        return self.http.aborting()

    def close(self) -> None:
        self.http.close()


AnyReporter = Reporter[ReporterSettings]
