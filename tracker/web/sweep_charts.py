"""This module lays out a sweep's grid of jobs, and its plots of what they used.

Positions and lengths in a plot are percentages of it, so that it fits any width.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from tracker.core.states import State
from tracker.core.units import format_bytes
from tracker.status.usage_words import format_seconds
from tracker.store.sweep_tasks import Task
from tracker.web.chart import Block, round_up, stack_blocks

_MAX_CELLS = 1000
_MOST_TELLING_FIRST = (
    *(State.FAILED, State.HELD, State.RUNNING, State.SUBMITTED),
    *(State.PENDING, State.CANCELLED, State.FINISHED),
)
_BINS = 40
_MAX_LIMITS = 4


class Cell(NamedTuple):
    """A cell of the grid stands for one job, or in a large sweep for several in a row."""

    first: Task
    last: Task
    states: Counter[str]

    @property
    def state(self) -> State:
        """Return the state that colours the cell, so that one failure among many still shows."""
        return next(state for state in _MOST_TELLING_FIRST if state in self.states)


class Grid(NamedTuple):
    cells: Sequence[Cell]
    jobs_in_a_cell: int


class Bin(NamedTuple):
    """A bin counts the jobs whose figure lies between two amounts."""

    x: float
    width: float
    low: str
    high: str
    jobs: int
    blocks: Sequence[Block]


class Plot(NamedTuple):
    """A plot is a histogram of what jobs used, with a line at each amount that was asked for."""

    title: str
    bins: Sequence[Bin] = ()
    top: int = 0
    """The full height of the plot stands for this many jobs."""
    ticks: Sequence[tuple[float, str]] = ()
    limits: Sequence[tuple[float, str]] = ()
    caption: str = ""


def grid(tasks: Sequence[Task]) -> Grid:
    size, states = math.ceil(len(tasks) / _MAX_CELLS), [task.state for task in tasks]
    ends = [(start, min(start + size, len(tasks))) for start in range(0, len(tasks), size)]
    return Grid([Cell(tasks[a], tasks[z - 1], Counter(states[a:z])) for a, z in ends], size)


def plots(tasks: Sequence[Task]) -> list[Plot]:
    return [
        _plot("Run time", tasks, "run_seconds", "time_limit_seconds", format_seconds),
        _plot("Memory", tasks, "max_rss_bytes", "memory_bytes", format_bytes),
    ]


def _plot(
    title: str, tasks: Sequence[Task], used: str, asked: str, show: Callable[[float], str]
) -> Plot:
    figures = map(attrgetter(used, asked, "state"), tasks)
    if not (known := [figure for figure in figures if figure[0] is not None]):
        return Plot(title)
    amounts, requests, states = zip(*known, strict=True)
    limits = Counter(filter(None, requests))
    end = max(max(amounts), max(limits, default=0)) or 1
    counts = Counter(zip((int(amount / end * _BINS) for amount in amounts), states, strict=True))
    by_bin = [Counter[State]() for _ in range(_BINS)]
    for (number, state), jobs in counts.items():
        by_bin[min(number, _BINS - 1)][State(state)] += jobs
    top = round_up(max(jobs.total() for jobs in by_bin))
    bins = [
        Bin(
            x=100 * number / _BINS,
            width=85 / _BINS,
            low=show(end * number / _BINS),
            high=show(end * (number + 1) / _BINS),
            jobs=jobs.total(),
            blocks=list(stack_blocks(jobs, top)),
        )
        for number, jobs in enumerate(by_bin)
        if jobs
    ]
    drawn = sorted(limit for limit, _ in limits.most_common(_MAX_LIMITS))
    if len(limits) > _MAX_LIMITS:
        request = f"They asked for between {show(min(limits))} and {show(max(limits))}."
    else:
        request = f"They asked for {' or '.join(map(show, drawn)) or 'no limit'}."
    return Plot(
        title,
        bins,
        top,
        ticks=[(0, "0"), (50, show(end / 2)), (100, show(end))],
        limits=[(round(100 * limit / end, 2), show(limit)) for limit in drawn],
        caption=f"The median of {len(amounts):,} is {show(median(amounts))}, "
        f"and the most is {show(max(amounts))}. {request}",
    )
