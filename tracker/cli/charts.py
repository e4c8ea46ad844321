"""This module lays out the tables that `stats` prints, with a bar at the end of each row."""

import locale
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from tracker.cli import output
from tracker.core.states import State
from tracker.core.stats import Histogram, JobStats
from tracker.core.units import format_duration

_ALL = "(all)"
_NUMBERS = ("JOBS", "SHARE", "MEDIAN", "P95")
_MIN_BAR_WIDTH, _MAX_BAR_WIDTH = 5, 30


@dataclass(frozen=True, slots=True)
class Bar:
    """A bar has a solid and a shaded part, whose ends are fractions of the available width."""

    colour: str
    solid: float
    shaded_to: float = 0

    def draw(self, width: int) -> output.Styled:
        """Return the bar as text. Lengths are rounded up, so that a small share still shows."""
        solid, whole = math.ceil(self.solid * width), math.ceil(self.shaded_to * width)
        block, shade = "█░" if shows_unicode() else "#-"
        return output.Styled(block * solid + shade * (whole - solid), self.colour)


Row = tuple[Sequence[object], Bar]


def print_stats(clusters: Mapping[str, JobStats], whole: JobStats) -> None:
    stats = {**clusters, _ALL: whole} if len(clusters) > 1 else clusters
    waits = {name: job_stats.waits for name, job_stats in stats.items()}
    runs = {name: job_stats.runs for name, job_stats in stats.items()}
    _print_chart(("CLUSTER", "STATE", "JOBS", "SHARE"), _state_rows(stats))
    for columns, rows in (
        (("FAILURE", "JOBS", "SHARE"), _failure_rows(whole)),
        (("QUEUE WAIT", "JOBS", "MEDIAN", "P95"), _time_rows(waits, State.SUBMITTED)),
        (("RUN TIME", "JOBS", "MEDIAN", "P95"), _time_rows(runs, State.RUNNING)),
    ):
        if rows:
            print()
            _print_chart(columns, rows)


def _state_rows(stats: Mapping[str, JobStats]) -> list[Row]:
    return [
        _share_row((name, state), count, job_stats.jobs, state)
        for name, job_stats in stats.items()
        for state, count in job_stats.states.items()
        if count
    ]


def _failure_rows(job_stats: JobStats) -> list[Row]:
    failed = job_stats.states[State.FAILED]
    return [
        _share_row((reason,), count, failed, State.FAILED)
        for reason, count in job_stats.failures.items()
    ]


def _share_row(names: Sequence[str], count: int, total: int, state: State) -> Row:
    return (*names, f"{count:,}", _format_percent(count, total)), Bar(
        output.COLOURS[state], count / total
    )


def _time_rows(histograms: Mapping[str, Histogram], state: State) -> list[Row]:
    """Return a row for each histogram. Its bar is solid to the median, and shaded to the p95."""
    figures = [
        (name, len(times), times.percentile(50) or 0, times.percentile(95) or 0)
        for name, times in histograms.items()
        if times
    ]
    longest = max((p95 for *_, p95 in figures), default=0) or 1
    return [
        (
            (name, f"{count:,}", _format_seconds(median), _format_seconds(p95)),
            Bar(output.COLOURS[state], median / longest, p95 / longest),
        )
        for name, count, median, p95 in figures
    ]


def _print_chart(columns: Sequence[str], rows: Sequence[Row]) -> None:
    """Print the rows. On a narrow terminal, shrink the bars, then drop them and wrap the names."""
    by_column = zip(columns, *(cells for cells, _ in rows), strict=True)
    widths = (max(output.width_of(output.one_line(it)) for it in column) for column in by_column)
    taken = sum(width + len(output.GAP) for width in widths)
    width = min(output.screen_width() - taken, _MAX_BAR_WIDTH)
    if width < _MIN_BAR_WIDTH:
        names = [name for name in columns if name not in _NUMBERS]
        output.print_table(columns, (cells for cells, _ in rows), right=_NUMBERS, flexible=names)
    else:
        lines = ((*cells, bar.draw(width)) for cells, bar in rows)
        output.print_table((*columns, ""), lines, right=_NUMBERS)


def _format_percent(count: int, total: int) -> str:
    """Format a share without rounding it to 0% or 100%, which would hide a rare failure."""
    text = f"{count / total:.0%}"
    return text if count == total else {"0%": "<1%", "100%": ">99%"}.get(text, text)


def _format_seconds(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def shows_unicode() -> bool:
    """Return whether the terminal can show block characters.

    The tracker writes UTF-8 in any locale, so only the locale says what the terminal expects.
    """
    encodings = (locale.getencoding(), sys.stdout.encoding)
    return all(encoding.lower() in ("utf-8", "utf8") for encoding in encodings)
