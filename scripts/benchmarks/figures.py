"""These values describe what the benchmark measures, and the targets that it must meet."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self


class Target(NamedTuple):
    maximum: float
    """The maximum is a ratio if the work has a baseline, and otherwise an amount in its unit."""
    size: int


@dataclass(frozen=True)
class Work:
    """A `Work` is one row of the tables. Its baseline names what the tracker is compared with."""

    name: str
    baseline: str | None = None
    target: Target | None = None
    unit: str = "s"


@dataclass(frozen=True)
class Figure:
    """A figure is the tracker's result (`ours`) and the baseline's (`theirs`) at one size."""

    work: Work
    size: int
    ours: float
    theirs: float | None = None
    megabytes: float | None = None
    """This is the peak memory of the tracker's process."""
    spread: tuple[float, float] | None = None
    """These are the lowest and the highest ratio of a single turn, or else amount."""

    @classmethod
    def of_turns(
        cls, work: Work, size: int, turns: Iterable[Sequence[float]], megabytes: float | None = None
    ) -> Self:
        """Take the medians of several turns. Each has our result, then the baseline's if any."""
        taken = list(turns)
        ours, *theirs = map(statistics.median, zip(*taken, strict=True))
        each = [turn[0] / turn[1] if theirs else turn[0] for turn in taken]
        spread = (min(each), max(each)) if each[1:] else None
        return cls(work, size, ours, theirs[0] if theirs else None, megabytes, spread)

    @property
    def ratio(self) -> float | None:
        return self.ours / self.theirs if self.theirs else None

    @property
    def limit(self) -> float | None:
        """Return the target's maximum, or None if no target was set for this size."""
        target = self.work.target
        return target.maximum if target and target.size == self.size else None

    @property
    def misses_target(self) -> bool:
        return self.limit is not None and (self.ratio or self.ours) > self.limit
