"""What the tracker needs from a source."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, TypeVar

from tracker.core.evidence import Listing
from tracker.core.request import Terms
from tracker.core.validation import PositiveDuration, Strict
from tracker.schedulers.registry import Cluster


class SourceSettings(Strict):
    kind: str
    cluster: str
    poll_interval: PositiveDuration = timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Findings:
    listings: Sequence[Listing]
    """Jobs to adopt. Those that are tracked already are skipped."""
    terms: Terms


S = TypeVar("S", bound=SourceSettings)


class Source(ABC, Generic[S]):
    Settings: type[S]

    def __init__(self, name: str, settings: S, cluster: Cluster) -> None:
        self.name = name
        self.settings = settings
        self.cluster = cluster

    @abstractmethod
    def poll(self) -> Findings:
        """Raises `CouldNotTellError`."""
