"""This module lays out usage for people, in `usage` and in `show`."""

from collections.abc import Iterable, Mapping, Sequence

from tracker.cli import output
from tracker.core.advice import Advice
from tracker.core.public import Job
from tracker.core.states import State
from tracker.core.units import count, format_bytes
from tracker.core.usage import Distribution, RunUsage, UsageTotals
from tracker.status import usage_words
from tracker.status.usage import UsageReport
from tracker.status.usage_words import (
    Format,
    format_amount,
    format_energy,
    format_percent,
    format_seconds,
)

_REQUESTS_SHOWN = 5


_FIGURES: dict[str, tuple[str, Format]] = {
    "run_seconds": ("Run time", format_seconds),
    "cpu_seconds": ("CPU time", format_seconds),
    "max_rss_bytes": ("Peak memory", format_bytes),
    "gpu_utilization": ("GPU use", format_percent),
    "gpu_memory_bytes": ("GPU memory", format_bytes),
    "energy_joules": ("Energy", format_energy),
    "cpu_efficiency": ("CPU efficiency", format_percent),
    "memory_efficiency": ("Memory efficiency", format_percent),
    "time_efficiency": ("Time efficiency", format_percent),
}
_TOTALS: dict[str, tuple[str, Format]] = {
    "jobs": ("JOBS", "{:,}".format),
    "runs": ("RUNS", "{:,}".format),
    "core_hours": ("CORE-HOURS", format_amount),
    "gpu_hours": ("GPU-HOURS", format_amount),
    "energy_joules": ("ENERGY", format_energy),
    "cpu_efficiency": ("CPU EFF", format_percent),
    "max_rss_bytes": ("PEAK", format_bytes),
}
_OF_A_RUN: dict[str, tuple[str, Format]] = {
    "run_seconds": ("RAN", format_seconds),
    "cpu_seconds": ("CPU", format_seconds),
    "max_rss_bytes": ("PEAK", format_bytes),
    "time_efficiency": ("TIME%", format_percent),
    "cpu_efficiency": ("CPU%", format_percent),
    "memory_efficiency": ("MEM%", format_percent),
}


def print_report(report: UsageReport, by: str | None) -> None:
    print(usage_words.describe_totals(report.totals))
    if report.distribution:
        print()
        _print_distribution(report.distribution)
    if by:
        print()
        _print_groups(by, report.groups)
    _print_advice(report.advice, report.totals.runs)


def print_runs(runs: Iterable[RunUsage]) -> None:
    figures = [heading for heading, _ in _OF_A_RUN.values()]
    output.print_table(
        ("JOB", "ATTEMPT", "RUN", "OUTCOME", *figures),
        ((r.job_id, r.attempt, r.run, r.outcome, *_cells(r, _OF_A_RUN)) for r in runs),
        right=("JOB", "ATTEMPT", "RUN", *figures),
    )


def print_job(job: Job, runs: Sequence[RunUsage], advice: Sequence[Advice]) -> None:
    """Print what seff would of a job's last run that has ended, and a table if it has had more."""
    if not runs:
        if job.state is State.RUNNING:
            print("\nIts usage is recorded when the run ends.")
        return
    rows = [
        (output.Styled(name * (not number), "dim"), line)
        for name, value in usage_words.facts(job, runs, advice).items()
        for number, line in enumerate(value.splitlines())
    ]
    print()
    output.print_table(("fact", "value"), rows, flexible=("value",), header=False)
    if runs[1:]:
        print()
        print_runs(runs)


def _print_distribution(distribution: Distribution) -> None:
    numbers = ("RUNS", "MIN", "MEDIAN", "P95", "MAX")
    rows = [
        (title, f"{it.runs:,}", *map(show, (it.min, it.median, it.p95, it.max)))
        for name, (title, show) in _FIGURES.items()
        if (it := distribution.get(name))
    ]
    output.print_table(("FIGURE", *numbers), rows, right=numbers)


def _print_groups(by: str, groups: Mapping[str | None, UsageTotals]) -> None:
    known = {
        name: column
        for name, column in _TOTALS.items()
        if any(getattr(totals, name) for totals in groups.values())
    }
    numbers = [heading for heading, _ in known.values()]
    rows = (
        ("(none)" if value is None else value, *_cells(totals, known))
        for value, totals in groups.items()
    )
    output.print_table((by.partition(":")[2] or by.upper(), *numbers), rows, right=numbers)


def _print_advice(advice: Sequence[Advice], runs: int) -> None:
    """Print the advice for each request. If it is not for all the runs, say which it is for."""
    for item in advice[:_REQUESTS_SHOWN]:
        heading = [f"{item.subject}:"] if item.runs < runs else []
        lines = [*heading, *("  " * len(heading) + line for line in item.text.splitlines())]
        print("", *map(output.one_line, lines), sep="\n")
    if rest := advice[_REQUESTS_SHOWN:]:
        print(f"\nA filter or --json gives the advice for {count(len(rest), 'other request')}.")


def _cells(row: object, columns: Mapping[str, tuple[str, Format]]) -> list[str]:
    values = ((getattr(row, name), show) for name, (_, show) in columns.items())
    return ["-" if value is None else show(value) for value, show in values]
