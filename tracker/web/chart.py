"""This module lays out the chart of outcomes.

Positions and lengths are percentages of the plot, so that the chart fits any width.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

from tracker.core.states import State
from tracker.status.summary import Period

_STACK_ORDER = (State.FAILED, State.CANCELLED, State.FINISHED)
"""Blocks are stacked in this order from the bottom, where heights are easiest to compare."""
_MIN_BLOCK_HEIGHT = 1.0
"""A minimum height keeps one failure among thousands of jobs visible."""
_BAR_SHARE = 0.72


class Span(NamedTuple):
    """A span is a time range that the chart can show, with one bar for each `step`."""

    title: str
    length: timedelta
    step: timedelta
    label_every: timedelta
    label_format: str


SPANS = {
    "24h": Span("24 hours", timedelta(days=1), timedelta(hours=1), timedelta(hours=4), "%H:%M"),
    "7d": Span("7 days", timedelta(days=7), timedelta(hours=6), timedelta(days=1), "%a"),
    "30d": Span("30 days", timedelta(days=30), timedelta(days=1), timedelta(days=6), "%-d %b"),
}
DEFAULT_SPAN = "24h"


class Block(NamedTuple):
    """A block is the part of a bar that counts the jobs in one state."""

    state: State
    y: float
    height: float


class Bar(NamedTuple):
    period: Period
    x: float
    width: float
    blocks: Sequence[Block]
    label: str | None


class Chart(NamedTuple):
    span: Span
    bars: Sequence[Bar]
    top: int
    """The full height of the plot stands for this many jobs."""
    totals: Counter[State]


def lay_out(span: Span, periods: Sequence[Period]) -> Chart:
    top = round_up(max(period.ended.total() for period in periods))
    slot = 100 / len(periods)
    bars = [
        Bar(
            period,
            x=round(slot * (number + (1 - _BAR_SHARE) / 2), 2),
            width=round(slot * _BAR_SHARE, 2),
            blocks=list(stack_blocks(period.ended, top)),
            label=_format_label(span, period.start),
        )
        for number, period in enumerate(periods)
    ]
    return Chart(span, bars, top, sum((period.ended for period in periods), Counter()))


def stack_blocks(ended: Counter[State], top: int) -> Iterator[Block]:
    y = 100.0
    for state in filter(ended.__getitem__, _STACK_ORDER):
        height = max(100 * ended[state] / top, _MIN_BLOCK_HEIGHT)
        y -= height
        yield Block(state, round(y, 2), round(height, 2))


def _format_label(span: Span, start: datetime) -> str | None:
    is_round = start.timestamp() % span.label_every.total_seconds() == 0
    return start.strftime(span.label_format) if is_round else None


def round_up(number: int) -> int:
    """Round up to a value whose half is also round, because a grid line marks the half."""
    tops: Iterator[int] = (digit * 10**power for power in count() for digit in (2, 4, 6, 8, 10))
    return next(top for top in tops if top >= number)
