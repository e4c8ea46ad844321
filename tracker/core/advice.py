"""The rules that turn what some runs used into the memory and the time to ask for next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from tracker.core.units import count, format_bytes, format_duration, format_memory
from tracker.core.usage import MEGABYTE

_HEADROOM = 1.25
_TIGHT = 0.9
"""A run that used more than this share of a limit may hit it next time."""
_WORTH_LOWERING = 0.8
"""A lower limit is advised only if it is at most this share of the present one."""
_AFTER_A_LIMIT = 2
"""Nobody knows what a run needed that hit its limit, so it is advised this many times as much."""
_IDLE = 0.5
_SHORTEST_FOR_CPUS = 60
"""A run of fewer seconds than this is mostly start-up, and says little about the CPUs it needs."""

_Steps = Sequence[tuple[float, int]]
"""An amount up to the first number of a pair is rounded up to a multiple of the second."""
_MEGABYTE_STEPS: _Steps = ((900, 100), (2048, 512), (32 * 1024, 1024), (math.inf, 4096))
_SECOND_STEPS: _Steps = ((3600, 300), (4 * 3600, 900), (2 * 86400, 3600), (math.inf, 6 * 3600))


@dataclass(frozen=True, slots=True, kw_only=True)
class Peaks:
    """These are the peaks of the runs that asked one cluster for the same resources."""

    cluster: str
    nodes: int | None
    cpus: int | None
    gpus: int | None
    memory_bytes: int | None
    """This is the memory that they asked for on each node."""
    time_limit_seconds: int | None
    runs: int
    finished: int
    out_of_memory: int
    timed_out: int
    needs_memory: bool
    """True if one of those that ran out of memory is the last run that its job has had."""
    needs_time: bool
    unmeasured: int
    """This many runs finished with no figure for their memory."""
    largest_bytes: int | None
    """This and the other peaks leave out the runs that hit a limit."""
    longest_seconds: float | None
    busiest_cpus: float | None
    """This is the most CPUs that one run kept busy on average."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice(Peaks):
    """This says what to ask for, in place of one request. `str` gives the `text`."""

    options: tuple[str, ...]
    """These words suit `submit` and `rerun`, such as `--mem`, `3G`. There are none if it fits."""
    options_after_limit: tuple[str, ...]
    """These are for the jobs that hit a limit."""
    text: str

    @property
    def has_options(self) -> bool:
        return bool(self.options or self.options_after_limit)

    @property
    def subject(self) -> str:
        """Name the runs that this is for, as in `8 runs on hpc with 4 CPUs`."""
        size = _both(self.cpus and count(self.cpus, "CPU"), self.gpus and count(self.gpus, "GPU"))
        nodes = f" on {count(self.nodes, 'node')}" if self.nodes and self.nodes > 1 else ""
        return f"{_runs(self.runs)} on {self.cluster}{f' with {size}' if size else ''}{nodes}"

    def __str__(self) -> str:
        return self.text


class _Limit(NamedTuple):
    """One limit, in megabytes or in seconds."""

    asked: int | None
    used: float | None
    steps: _Steps
    may_be_lowered: bool

    def advised(self) -> int | None:
        if self.asked is None or self.used is None:
            return None
        enough = _round_up(self.used * _HEADROOM, self.steps)
        is_generous = self.may_be_lowered and enough <= self.asked * _WORTH_LOWERING
        return enough if is_generous or self.used > self.asked * _TIGHT else None

    def raised(self) -> int | None:
        return self.asked and _round_up(self.asked * _AFTER_A_LIMIT, self.steps)


def advise(peaks: Peaks) -> Advice | None:
    """Return the advice for some runs, or None if they give no ground for any.

    A run that failed or was cancelled may have stopped early. So it can raise a peak, but less is
    advised only once a run has finished.
    """
    memory = _Limit(
        peaks.memory_bytes and math.ceil(peaks.memory_bytes / MEGABYTE),
        peaks.largest_bytes and peaks.largest_bytes / MEGABYTE,
        _MEGABYTE_STEPS,
        may_be_lowered=peaks.finished > peaks.unmeasured,
    )
    time = _Limit(
        peaks.time_limit_seconds, peaks.longest_seconds, _SECOND_STEPS, peaks.finished > 0
    )
    options = _options(memory.advised(), time.advised())
    after_limit = _options(
        memory.raised() if peaks.needs_memory else None, time.raised() if peaks.needs_time else None
    )
    verdict = f"try {' '.join(options)}" if options else _describe_fit(memory, time)
    remarks = _remarks(peaks, after_limit)
    if not (verdict or remarks):
        return None
    clauses = (_describe_request(memory.asked, time.asked), _describe_peaks(peaks), verdict)
    sentences = ("; ".join(filter(None, clauses)), *remarks)
    return Advice(
        **{name: getattr(peaks, name) for name in Peaks.__slots__},
        options=options,
        options_after_limit=after_limit,
        text="\n".join(filter(None, sentences)),
    )


def _round_up(amount: float, steps: _Steps) -> int:
    step = next(step for top, step in steps if amount <= top)
    return max(math.ceil(amount / step), 1) * step


def _options(megabytes: int | None, seconds: int | None) -> tuple[str, ...]:
    return (
        *(("--mem", format_memory(megabytes)) if megabytes else ()),
        *(("--time", _duration(seconds)) if seconds else ()),
    )


def _describe_request(megabytes: int | None, seconds: int | None) -> str | None:
    memory = megabytes and format_memory(megabytes)
    if megabytes and megabytes >= 10_000:  # Such as the whole of a node, which is no round number.
        memory = format_bytes(megabytes * MEGABYTE)
    limits = _both(memory, seconds and _duration(seconds))
    return f"asked for {limits}" if limits else None


def _describe_peaks(peaks: Peaks) -> str | None:
    longest, largest = peaks.longest_seconds, peaks.largest_bytes
    if longest and longest > 600:
        longest = round(longest / 60) * 60
    memory = largest and format_bytes(largest) + (" a node" if (peaks.nodes or 1) > 1 else "")
    time = None if longest is None else "under 1s" if longest < 1 else _duration(longest)
    if memory:
        return f"{'it' if peaks.runs == 1 else 'the largest'} used {_both(memory, time)}"
    return time and f"{'it' if peaks.runs == 1 else 'the longest'} took {time}"


def _describe_fit(memory: _Limit, time: _Limit) -> str | None:
    judged = [
        name
        for name, limit in (("memory", memory), ("time", time))
        if limit.asked and limit.used is not None and limit.may_be_lowered
    ]
    return f"keep the {_both(*judged)}" if judged else None


def _remarks(peaks: Peaks, after_limit: Sequence[str]) -> list[str]:
    remarks = []
    hits = _both(
        peaks.out_of_memory and f"{_runs(peaks.out_of_memory)} ran out of memory",
        peaks.timed_out and f"{_runs(peaks.timed_out)} hit the time limit",
    )
    if hits:
        stopped = peaks.out_of_memory + peaks.timed_out
        left_out = f", and {'is' if stopped == 1 else 'are'} left out" * (stopped < peaks.runs)
        more = f"; for {'that' if stopped == 1 else 'those'}, try {' '.join(after_limit)}"
        remarks.append(hits + left_out + (more if after_limit else ""))
    if peaks.unmeasured and peaks.memory_bytes:
        remarks.append(f"the memory of {_runs(peaks.unmeasured)} is not known")
    busy, cpus = peaks.busiest_cpus, peaks.cpus or 1
    is_telling = peaks.finished and (peaks.longest_seconds or 0) >= _SHORTEST_FOR_CPUS
    if is_telling and busy is not None and cpus > 1 and busy < cpus * _IDLE:
        remarks.append(f"at most {busy:.1f} of the {cpus:,} CPUs were busy on average")
    return remarks


def _both(*parts: object) -> str:
    return " and ".join(str(part) for part in parts if part)


def _runs(number: int) -> str:
    return count(number, "run")


def _duration(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))
