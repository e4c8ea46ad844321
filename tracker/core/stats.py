"""This module computes counts and percentiles for any number of jobs, in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from tracker.core.public import Stats
from tracker.core.states import State


def rounded(seconds: float) -> float:
    """Round a duration to four significant figures."""
    return float(f"{seconds:.4g}")


class Histogram:
    """A histogram counts durations, rounded to four significant figures.

    Rounding keeps the durations in order, so a percentile is the true one, rounded in the same way.
    """

    def __init__(self) -> None:
        self._counts: defaultdict[float, int] = defaultdict(int)

    def __len__(self) -> int:
        return sum(self._counts.values())

    def add(self, seconds: float | None) -> None:
        if seconds is not None:
            self._counts[rounded(seconds)] += 1

    def add_rounded(self, seconds: float, count: int) -> None:
        self._counts[seconds] += count

    def absorb(self, other: Self) -> None:
        """Add the counts of another histogram to this one."""
        for seconds, count in other._counts.items():
            self._counts[seconds] += count

    def percentile(self, percent: int) -> float | None:
        """Return the shortest duration that `percent` per cent of the durations do not exceed.

        This is the nearest-rank method. Return None if the histogram is empty.
        """
        total, seen = len(self), 0
        for seconds in sorted(self._counts):
            seen += self._counts[seconds]
            if seen * 100 >= total * percent:
                return seconds
        return None


@dataclass(frozen=True, slots=True)
class JobStats:
    """These statistics cover a set of jobs: their states, their queue times and their run times."""

    outcomes: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """The jobs are counted by state and reason."""
    waits: Histogram = field(default_factory=Histogram)
    runs: Histogram = field(default_factory=Histogram)

    @classmethod
    def of_all(cls, parts: Iterable[Self]) -> Self:
        """Return the combined statistics of several sets of jobs."""
        whole = cls()
        for part in parts:
            whole.outcomes.update(part.outcomes)
            whole.waits.absorb(part.waits)
            whole.runs.absorb(part.runs)
        return whole

    @property
    def jobs(self) -> int:
        return self.outcomes.total()

    @property
    def states(self) -> dict[State, int]:
        """Return the number of jobs in every state, in the order of a job's life cycle."""
        counts = dict.fromkeys(State, 0)
        for (state, _), count in self.outcomes.items():
            counts[State(state)] += count
        return counts

    @property
    def failures(self) -> dict[str, int]:
        """Return the number of failed jobs for each reason, with the most common reason first."""
        counts = {
            reason: count
            for (state, reason), count in self.outcomes.items()
            if state == State.FAILED and reason
        }
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    def summary(self, cluster: str | None) -> Stats:
        """Return the figures as the Python API gives them, under the name of a cluster."""
        return Stats(
            cluster=cluster,
            jobs=self.jobs,
            **{state.value: count for state, count in self.states.items()},
            failures=self.failures,
            queue_seconds_median=self.waits.percentile(50),
            queue_seconds_p95=self.waits.percentile(95),
            run_seconds_median=self.runs.percentile(50),
            run_seconds_p95=self.runs.percentile(95),
        )
