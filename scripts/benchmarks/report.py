"""This module formats the benchmark's results as Markdown tables."""

import os
import platform
import re
import sqlite3
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.figures import Figure, Work


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}; "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"PSI/J {version('psij-python')}, submitit {version('submitit')}, "
        f"htcondor {version('htcondor')}"
    )


def figures(measured: Sequence[Figure]) -> str:
    """Return the main table, with each work at its target's size, or else at the larger size."""
    shown = (next((f for f in pair if f.limit), pair[-1]) for pair in _pairs(measured))
    return _table(
        ("Work", "Size", "Tracker", "Beside", "Ratio", "Spread", "Target"), map(_row, shown)
    )


def growth(measured: Sequence[Figure]) -> str:
    """Return the table of how time and memory grow from the smaller size to the larger."""
    rows = (
        (
            small.work.name,
            f"{small.size:,}, {large.size:,}",
            f"{_amount(small.ours, 's')}, {_amount(large.ours, 's')}",
            f"{large.ours / small.ours:.1f} x",
            f"{small.megabytes:.0f} MB, {large.megabytes:.0f} MB",
        )
        for small, large in ((sizes[0], sizes[-1]) for sizes in _pairs(measured))
        if small.megabytes and large.megabytes and small is not large
    )
    return _table(("Work", "Sizes", "Times", "Growth", "Peak memory"), rows)


def verdicts(rows: Iterable[Sequence[str]]) -> str:
    return _table(("What happens", "The truth", "Tracker", "PSI/J"), rows)


def _pairs(measured: Sequence[Figure]) -> Iterable[list[Figure]]:
    by_work: dict[Work, list[Figure]] = {}
    for figure in measured:
        by_work.setdefault(figure.work, []).append(figure)
    return by_work.values()


def _row(figure: Figure) -> Sequence[str]:
    work, target = figure.work, ""
    if figure.limit:
        outcome = "**missed**" if figure.misses_target else "met"
        target = f"{figure.limit:g}{'' if work.baseline else f' {work.unit}'}: {outcome}"
    return (
        work.name,
        f"{figure.size:,}",
        _amount(figure.ours, work.unit),
        f"{work.baseline}: {_amount(figure.theirs, work.unit)}" if figure.theirs else "",
        f"{figure.ratio:.{3 if figure.ratio < 0.2 else 2}f}" if figure.ratio else "",
        " to ".join(f"{value:.3g}" for value in figure.spread or ()),
        target,
    )


def _amount(value: float, unit: str) -> str:
    return f"{value:.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
