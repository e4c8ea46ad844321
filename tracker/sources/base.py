"""What the tracker needs from a source."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import ClassVar, Generic, NamedTuple, TypeVar

from tracker.core.evidence import Listing, Sighting
from tracker.core.request import Terms
from tracker.core.validation import PositiveDuration, Strict
from tracker.core.views import Job
from tracker.schedulers.registry import Cluster

MOST_SIGHTINGS = 2000


class SourceSettings(Strict):
    kind: str
    cluster: str
    poll_interval: PositiveDuration = timedelta(seconds=30)


class Situation(NamedTuple):
    now: datetime
    cursor: str | None
    """That of the last findings that were stored."""
    live: Callable[[], Sequence[Job]]
    """Reads the source's jobs that have not ended."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    listings: Sequence[Listing] = ()
    """Jobs to adopt. Those that are tracked already are skipped."""
    sightings: Sequence[Sighting] = ()
    """In order. Up to `MOST_SIGHTINGS` are stored in one transaction with the cursor."""
    terms: Terms = field(default_factory=Terms)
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

    def __init__(self, name: str, settings: S, cluster: Cluster) -> None:
        self.name = name
        self.settings = settings
        self.cluster = cluster

    @abstractmethod
    def poll(self, situation: Situation) -> Findings:
        """Changes nothing outside. Raises `CouldNotTellError`."""

    @abstractmethod
    def examine(self) -> str:
        """Says how it is, for `tracker doctor`; or raises `CouldNotTellError`."""
