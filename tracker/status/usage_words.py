"""This module puts usage in words, for the terminal and for the status page."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta

from tracker.core.advice import Advice
from tracker.core.public import Job
from tracker.core.units import count, format_bytes, format_duration
from tracker.core.usage import RunUsage, UsageStatus, UsageTotals

Format = Callable[[float], str]


def format_seconds(seconds: float) -> str:
    return "<0.1s" if 0 < seconds < 0.05 else format_duration(timedelta(seconds=seconds))


def format_percent(fraction: float) -> str:
    return "<1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"


def format_amount(amount: float) -> str:
    """Format a number to three figures, or in whole if it has more."""
    if 0 < amount < 0.001:
        return "<0.001"
    return f"{amount:,.0f}" if amount >= 99.95 else f"{round(amount, 3):.3g}"


def format_energy(joules: float) -> str:
    return f"{format_amount(joules / 3.6e6)} kWh"


def facts(job: Job, runs: Sequence[RunUsage], advice: Sequence[Advice]) -> dict[str, str]:
    """Return what seff would say of the last of a job's runs. A fact may have several lines."""
    run, needs_naming = runs[-1], runs[1:] or not job.state.ended
    found = {
        "Usage of": f"run {run.run} of attempt {run.attempt}" if needs_naming else None,
        **_facts_of(run),
        "Advice": next((item.text for item in advice if item.has_options), None),
    }
    return {name: value for name, value in found.items() if value}


def _facts_of(run: RunUsage) -> dict[str, str | None]:
    unknown = "not measured" if run.status is UsageStatus.RECORDED else None
    memory = run.requested_memory_bytes or run.memory_bytes
    core_seconds = run.core_hours and run.core_hours * 3600
    gpu_use = (
        None if run.gpu_utilization is None else f"{format_percent(run.gpu_utilization)} busy",
        run.gpu_memory_bytes and f"{format_bytes(run.gpu_memory_bytes)} of memory",
        run.gpu_hours and f"{format_amount(run.gpu_hours)} GPU-hours",
    )
    cpu = _share(run.cpu_seconds, core_seconds, format_seconds, " of core time")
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
        "Time used": _share(run.run_seconds, run.time_limit_seconds, format_seconds),
        "GPU used": _listed(gpu_use),
        "Energy used": format_energy(run.energy_joules) if run.energy_joules else None,
        "Usage": _describe_status(run),
    }


def _share(used: float | None, whole: float | None, show: Format, unit: str = "") -> str | None:
    if used is None:
        return None
    if not whole:
        return show(used)
    return f"{show(used)} of {show(whole)}{unit} (efficiency {format_percent(used / whole)})"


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


def describe_totals(totals: UsageTotals) -> str:
    efficiency = totals.cpu_efficiency
    sums = _listed(
        (
            totals.core_hours and f"{format_amount(totals.core_hours)} core-hours",
            totals.gpu_hours and f"{format_amount(totals.gpu_hours)} GPU-hours",
            totals.energy_joules and format_energy(totals.energy_joules),
            None if efficiency is None else f"CPU efficiency {format_percent(efficiency)}",
        )
    )
    runs = f"{count(totals.runs, 'run')} of {count(totals.jobs, 'job')}"
    return f"{runs}: {sums}" if sums else runs


def _listed(parts: Iterable[object]) -> str:
    return ", ".join(str(part) for part in parts if part)
