"""This module lays out usage for people, in `usage` and in `show`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta

from rich.text import Text

from tracker.cli import output
from tracker.core.advice import Advice
from tracker.core.public import Job
from tracker.core.states import State
from tracker.core.units import count, format_bytes, format_duration
from tracker.core.usage import Distribution, RunUsage, UsageStatus, UsageTotals
from tracker.status.usage import UsageReport

_REQUESTS_SHOWN = 5
_Format = Callable[[float], str]


def _seconds(seconds: float) -> str:
    return "<0.1s" if 0 < seconds < 0.05 else format_duration(timedelta(seconds=seconds))


def _percent(fraction: float) -> str:
    return "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def _amount(amount: float) -> str:
    """Format a number to three figures, or in whole if it has more."""
    if 0 < amount < 0.001:
        return "<0.001"
    return f"{amount:,.0f}" if amount >= 99.95 else f"{round(amount, 3):.3g}"


def _energy(joules: float) -> str:
    return f"{_amount(joules / 3.6e6)} kWh"


_FIGURES: dict[str, tuple[str, _Format]] = {
    "run_seconds": ("Run time", _seconds),
    "cpu_seconds": ("CPU time", _seconds),
    "max_rss_bytes": ("Peak memory", format_bytes),
    "gpu_utilization": ("GPU use", _percent),
    "gpu_memory_bytes": ("GPU memory", format_bytes),
    "energy_joules": ("Energy", _energy),
    "cpu_efficiency": ("CPU efficiency", _percent),
    "memory_efficiency": ("Memory efficiency", _percent),
    "time_efficiency": ("Time efficiency", _percent),
}
_TOTALS: dict[str, tuple[str, _Format]] = {
    "jobs": ("JOBS", "{:,}".format),
    "runs": ("RUNS", "{:,}".format),
    "core_hours": ("CORE-HOURS", _amount),
    "gpu_hours": ("GPU-HOURS", _amount),
    "energy_joules": ("ENERGY", _energy),
    "cpu_efficiency": ("CPU EFF", _percent),
    "max_rss_bytes": ("PEAK", format_bytes),
}
_OF_A_RUN: dict[str, tuple[str, _Format]] = {
    "run_seconds": ("RAN", _seconds),
    "cpu_seconds": ("CPU", _seconds),
    "max_rss_bytes": ("PEAK", format_bytes),
    "time_efficiency": ("TIME%", _percent),
    "cpu_efficiency": ("CPU%", _percent),
    "memory_efficiency": ("MEM%", _percent),
}


def print_report(report: UsageReport, by: str | None) -> None:
    print(_describe_totals(report.totals))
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
    run = runs[-1]
    facts = {
        "Usage of": f"run {run.run} of attempt {run.attempt}"
        if runs[1:] or not job.state.ended
        else None,
        **_facts_of(run),
        "Advice": next((item.text for item in advice if item.has_options), None),
    }
    rows = [
        (Text(name * (not number), "dim"), line)
        for name, value in facts.items()
        for number, line in enumerate((value or "").splitlines())
    ]
    print()
    output.print_table(("fact", "value"), rows, flexible=("value",), header=False)
    if runs[1:]:
        print()
        print_runs(runs)


def _facts_of(run: RunUsage) -> dict[str, str | None]:
    unknown = "not measured" if run.status is UsageStatus.RECORDED else None
    memory = run.requested_memory_bytes or run.memory_bytes
    core_seconds = run.core_hours and run.core_hours * 3600
    gpu_use = (
        None if run.gpu_utilization is None else f"{_percent(run.gpu_utilization)} busy",
        run.gpu_memory_bytes and f"{format_bytes(run.gpu_memory_bytes)} of memory",
        run.gpu_hours and f"{_amount(run.gpu_hours)} GPU-hours",
    )
    cpu = _share(run.cpu_seconds, core_seconds, _seconds, " of core time")
    peak = _share(run.max_rss_bytes, memory, format_bytes)
    on_a_node = run.node_rss_bytes and format_bytes(run.node_rss_bytes)
    if peak and on_a_node and peak.split()[0] != on_a_node:
        peak += f"; up to {on_a_node} on one node"
    if unknown and cpu:
        unknown += "; the run may have been too short for a sample"
    return {
        "Allocated": _describe_allocation(run),
        "CPU used": cpu or unknown,
        "Memory used": peak or unknown,
        "Time used": _share(run.run_seconds, run.time_limit_seconds, _seconds),
        "GPU used": _listed(gpu_use),
        "Energy used": _energy(run.energy_joules) if run.energy_joules else None,
        "Usage": _describe_status(run),
    }


def _share(used: float | None, whole: float | None, show: _Format, unit: str = "") -> str | None:
    if used is None:
        return None
    if not whole:
        return show(used)
    return f"{show(used)} of {show(whole)}{unit} (efficiency {_percent(used / whole)})"


def _describe_allocation(run: RunUsage) -> str:
    gpus = run.gpus and count(run.gpus, f"{run.gpu_type} GPU" if run.gpu_type else "GPU")
    memory = run.memory_bytes and format_bytes(run.memory_bytes)
    given = _listed((run.cpus and count(run.cpus, "CPU"), gpus, memory))
    return f"{given} on {count(run.nodes, 'node')}" if given and run.nodes else given


def _describe_status(run: RunUsage) -> str | None:
    if run.status is UsageStatus.WAITING:
        return f"still to come; {run.note or 'the scheduler has not given the figures yet'}"
    if run.status is UsageStatus.UNAVAILABLE:
        return f"unavailable: {run.note}\n`tracker usage --refresh {run.job_id}` asks again"
    return None


def _describe_totals(totals: UsageTotals) -> str:
    efficiency = totals.cpu_efficiency
    sums = _listed(
        (
            totals.core_hours and f"{_amount(totals.core_hours)} core-hours",
            totals.gpu_hours and f"{_amount(totals.gpu_hours)} GPU-hours",
            totals.energy_joules and _energy(totals.energy_joules),
            None if efficiency is None else f"CPU efficiency {_percent(efficiency)}",
        )
    )
    runs = f"{count(totals.runs, 'run')} of {count(totals.jobs, 'job')}"
    return f"{runs}: {sums}" if sums else runs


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


def _cells(row: object, columns: Mapping[str, tuple[str, _Format]]) -> list[str]:
    values = ((getattr(row, name), show) for name, (_, show) in columns.items())
    return ["-" if value is None else show(value) for value, show in values]


def _listed(parts: Iterable[object]) -> str:
    return ", ".join(str(part) for part in parts if part)
