"""The board, as Prometheus reads it. All are gauges, since each is read from the database anew."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from tracker.core.states import State
from tracker.status.summary import Summary

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Key = TypeVar("Key", bound=tuple[str, ...])

_CAUSES = (
    *("unsettled", "held", "unconfirmed_cancel", "unconfirmed_hold"),
    *("cannot_start", "over_limit", "lost", "dead_effect"),
)
"""Each has a series from the start, so that a graph shows 0 and not a gap."""


def render(summary: Summary, ended: Mapping[str, Counter[State]]) -> bytes:
    daemons = _gauge("daemons", "Daemons that are at work.", (), {(): summary.daemons})
    gauges = [daemons, *_of_jobs(summary, ended), *_of_parts(summary), *_of_the_outbox(summary)]
    return generate_latest(_Collector(gauges))


@dataclass(frozen=True, slots=True)
class _Collector:
    gauges: Sequence[GaugeMetricFamily]

    def collect(self) -> Sequence[GaugeMetricFamily]:
        return self.gauges


def _of_jobs(summary: Summary, ended: Mapping[str, Counter[State]]) -> Iterator[GaugeMetricFamily]:
    every = {name: live + ended.get(name, Counter()) for name, live in summary.live.items()}
    yield _gauge(
        "jobs",
        "Jobs in the database.",
        ("cluster", "state"),
        {(name, state): jobs[state] for name, jobs in every.items() for state in State},
    )
    stuck = Counter({(name, cause): 0 for name in summary.live for cause in _CAUSES})
    distinct = {(it.job_id, str(it.cluster), it.cause) for it in summary.stuck if it.job_id}
    stuck.update((cluster, cause) for _, cluster, cause in distinct)
    yield _gauge("stuck_jobs", "Jobs that need a person.", ("cluster", "cause"), stuck)


def _of_parts(summary: Summary) -> Iterator[GaugeMetricFamily]:
    labels, parts = ("kind", "name"), {(part.kind, part.name): part for part in summary.parts}
    polled = {key: part for key, part in parts.items() if part.kind != "reporter"}
    yield _gauge(
        "failing",
        "1 if the last poll or delivery failed, in whole or in part.",
        labels,
        {key: part.is_failing for key, part in parts.items()},
    )
    yield _gauge(
        "last_good_poll_age_seconds",
        "Since the start of the last poll that was answered.",
        labels,
        {
            k: (summary.at - it.reached_at).total_seconds()
            for k, it in polled.items()
            if it.reached_at
        },
    )
    yield _gauge(
        "poll_duration_seconds",
        "How long the last poll took.",
        labels,
        {key: it.poll_seconds for key, it in polled.items() if it.poll_seconds is not None},
    )


def _of_the_outbox(summary: Summary) -> Iterator[GaugeMetricFamily]:
    backlogs = {(target,): backlog for target, backlog in summary.outbox.items()}
    yield _gauge(
        "outbox_depth",
        "Effects that wait to be delivered.",
        ("target",),
        {key: it.waiting if it else 0 for key, it in backlogs.items()},
    )
    yield _gauge(
        "outbox_age_seconds",
        "How long the oldest of them has waited.",
        ("target",),
        {
            key: (summary.at - it.oldest).total_seconds() if it else 0
            for key, it in backlogs.items()
        },
    )


def _gauge(
    name: str, meaning: str, labels: Sequence[str], values: Mapping[Key, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"tracker_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, max(value, 0))  # Another host's clock may be ahead of ours.
    return family
