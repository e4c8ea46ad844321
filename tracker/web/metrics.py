"""This module renders the summary as Prometheus metrics.

All the metrics are gauges, because each value is read from the database and not counted here.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from tracker.core.states import State
from tracker.core.usage import UsageTotals
from tracker.status.summary import Summary

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Key = TypeVar("Key", bound=tuple[str, ...])

_CAUSES = (
    *("unsettled", "held", "unconfirmed_cancel", "unconfirmed_hold"),
    *("cannot_start", "over_limit", "lost", "dead_effect"),
)
"""Each of these causes always has a series, so that a graph shows 0 and not a gap."""
_USAGE = {
    "usage_core_seconds": ("core_hours", 3600, "Core time that was allocated to"),
    "usage_cpu_seconds": ("cpu_seconds", 1, "CPU time that was used by"),
    "usage_gpu_seconds": ("gpu_hours", 3600, "GPU time that was allocated to"),
    "usage_energy_joules": ("energy_joules", 1, "Energy that was used by"),
}
"""Each metric has a field of `UsageTotals`, and the factor that gives Prometheus's base unit."""


def render(
    summary: Summary, ended: Mapping[str, Counter[State]], used: Mapping[str, UsageTotals]
) -> bytes:
    """Return the body of `/metrics`. `ended` counts each cluster's ended jobs by state.

    `used` has the totals of each cluster's runs.
    """
    daemons = _gauge(
        "daemons", "Daemons that are running and not frozen.", (), {(): summary.daemons}
    )
    gauges = [
        daemons,
        *_job_gauges(summary, ended),
        *_component_gauges(summary),
        *_outbox_gauges(summary),
        *_usage_gauges(used),
    ]
    return generate_latest(_Collector(gauges))


@dataclass(frozen=True, slots=True)
class _Collector:
    gauges: Sequence[GaugeMetricFamily]

    def collect(self) -> Sequence[GaugeMetricFamily]:
        return self.gauges


def _job_gauges(
    summary: Summary, ended: Mapping[str, Counter[State]]
) -> Iterator[GaugeMetricFamily]:
    all_jobs = {name: live + ended.get(name, Counter()) for name, live in summary.live.items()}
    yield _gauge(
        "jobs",
        "Jobs in the database.",
        ("cluster", "state"),
        {(name, state): jobs[state] for name, jobs in all_jobs.items() for state in State},
    )
    stuck = Counter({(name, cause): 0 for name in summary.live for cause in _CAUSES})
    distinct = {
        (item.job_id, str(item.cluster), item.cause) for item in summary.stuck if item.job_id
    }
    stuck.update((cluster, cause) for _, cluster, cause in distinct)
    yield _gauge("stuck_jobs", "Jobs that need a person.", ("cluster", "cause"), stuck)


def _component_gauges(summary: Summary) -> Iterator[GaugeMetricFamily]:
    labels, components = (
        ("kind", "name"),
        {(health.kind, health.name): health for health in summary.components},
    )
    polled = {key: health for key, health in components.items() if health.kind != "reporter"}
    yield _gauge(
        "failing",
        "1 if the last poll or delivery failed, in whole or in part.",
        labels,
        {key: health.is_failing for key, health in components.items()},
    )
    yield _gauge(
        "paused",
        "1 if it has been paused, and takes no new work.",
        labels,
        {key: health.paused is not None for key, health in polled.items()},
    )
    yield _gauge(
        "last_good_poll_age_seconds",
        "Time since the start of the last poll that was answered.",
        labels,
        {
            key: (summary.at - health.reached_at).total_seconds()
            for key, health in polled.items()
            if health.reached_at
        },
    )
    yield _gauge(
        "poll_duration_seconds",
        "How long the last poll took.",
        labels,
        {
            key: health.poll_seconds
            for key, health in polled.items()
            if health.poll_seconds is not None
        },
    )


def _outbox_gauges(summary: Summary) -> Iterator[GaugeMetricFamily]:
    backlogs = {(target,): backlog for target, backlog in summary.outbox.items()}
    yield _gauge(
        "outbox_depth",
        "Effects that wait to be delivered.",
        ("target",),
        {key: backlog.waiting if backlog else 0 for key, backlog in backlogs.items()},
    )
    yield _gauge(
        "outbox_age_seconds",
        "How long the oldest effect in the outbox has waited.",
        ("target",),
        {
            key: (summary.at - backlog.oldest).total_seconds() if backlog else 0
            for key, backlog in backlogs.items()
        },
    )


def _usage_gauges(used: Mapping[str, UsageTotals]) -> Iterator[GaugeMetricFamily]:
    runs: dict[tuple[str, str], float] = {}
    for name, totals in used.items():
        runs[name, "recorded"] = totals.runs - totals.waiting - totals.unavailable
        runs[name, "waiting"], runs[name, "unavailable"] = totals.waiting, totals.unavailable
    yield _gauge("usage_runs", "Ended runs in the database.", ("cluster", "status"), runs)
    for metric, (field, factor, meaning) in _USAGE.items():
        values = {(name,): getattr(totals, field) for name, totals in used.items()}
        known = {key: value * factor for key, value in values.items() if value is not None}
        yield _gauge(metric, f"{meaning} the ended runs in the database.", ("cluster",), known)


def _gauge(
    name: str, meaning: str, labels: Sequence[str], values: Mapping[Key, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"tracker_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, max(value, 0))  # Another host's clock may be ahead.
    return family
