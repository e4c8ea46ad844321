"""What is measured, and what it is held to."""

from dataclasses import dataclass
from typing import NamedTuple


class Target(NamedTuple):
    maximum: float
    """A ratio if the work has something beside it, and else an amount in the work's unit."""
    size: int


@dataclass(frozen=True)
class Work:
    name: str
    baseline: str | None = None
    target: Target | None = None
    unit: str = "s"


@dataclass(frozen=True)
class Figure:
    work: Work
    size: int
    ours: float
    theirs: float | None = None
    megabytes: float | None = None
    """The most memory that the tracker's process had."""

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if self.theirs else None

    @property
    def limit(self) -> float | None:
        target = self.work.target
        return target.maximum if target and target.size == self.size else None

    @property
    def misses_target(self) -> bool:
        return self.limit is not None and (self.ratio or self.ours) > self.limit
