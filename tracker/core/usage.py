"""What a run used and was given, in terms that are the same for every scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from tracker.core.states import Reason

MEGABYTE = 2**20


class Usage(NamedTuple):
    """A scheduler's figures for one run. None means unknown."""

    run_seconds: float | None = None
    cpu_seconds: float | None = None
    """User and system time, of all the run's processes."""
    max_rss_bytes: int | None = None
    """The peak memory, of all the run's tasks together."""
    node_rss_bytes: int | None = None
    """The most memory that one node may have needed. For a single node it may be left out."""
    gpu_utilization: float | None = None
    """How busy the GPUs were, where 1 is all of them, all the time."""
    gpu_memory_bytes: int | None = None
    energy_joules: float | None = None
    nodes: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    memory_bytes: int | None = None
    """The memory that was allocated, on all the nodes together. The request is counted likewise."""
    requested_cpus: int | None = None
    requested_gpus: int | None = None
    requested_memory_bytes: int | None = None
    time_limit_seconds: int | None = None

    def updated_by(self, newer: "Usage") -> "Usage":
        """Return these figures, with every one replaced that `newer` knows."""
        pairs = zip(self, newer, strict=True)
        return Usage._make(old if new is None else new for old, new in pairs)


class UsageStatus(StrEnum):
    WAITING = "waiting"
    """The scheduler is still to be asked, or to be asked again."""
    RECORDED = "recorded"
    UNAVAILABLE = "unavailable"


class RunOutcome(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    REQUEUED = "requeued"


class EndedRun(NamedTuple):
    """A run of a job's latest attempt that has just ended."""

    number: int
    """The number of the run, counted from 1."""
    outcome: RunOutcome
    reason: Reason | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    usage: Usage | None = None
    """The scheduler's figures, if they came with the news of the end."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RunUsage:
    """A row of the `usage` view describes one run that has ended. None means unknown."""

    job_id: int
    attempt: int
    run: int
    cluster: str
    account: str | None
    outcome: RunOutcome
    reason: Reason | None
    status: UsageStatus
    note: str | None
    """The note says why the scheduler's figures are missing."""
    started_at: datetime | None
    ended_at: datetime | None
    run_seconds: float | None
    cpu_seconds: float | None
    max_rss_bytes: int | None
    node_rss_bytes: int | None
    gpu_utilization: float | None
    gpu_memory_bytes: int | None
    energy_joules: float | None
    nodes: int | None
    cpus: int | None
    gpus: int | None
    gpu_type: str | None
    memory_bytes: int | None
    requested_cpus: int | None
    requested_gpus: int | None
    requested_memory_bytes: int | None
    time_limit_seconds: int | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    time_efficiency: float | None
    core_hours: float | None
    gpu_hours: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageTotals:
    """These totals cover a set of runs. Each leaves out the runs for which it is unknown."""

    jobs: int
    runs: int
    waiting: int
    """The figures of this many runs are still to come."""
    unavailable: int
    """This many runs will get no figures from their scheduler."""
    core_hours: float | None
    gpu_hours: float | None
    cpu_seconds: float | None
    energy_joules: float | None
    max_rss_bytes: int | None
    """This is the peak of the largest run."""
    cpu_efficiency: float | None
    """This is the share of the core-hours that was used, so a long run weighs more."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Spread:
    """A spread is the distribution of one figure, over the runs for which it is known."""

    runs: int
    min: float
    median: float
    p95: float
    max: float


Distribution = Mapping[str, Spread]
"""The key is a column of the `usage` view."""
