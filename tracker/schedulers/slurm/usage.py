"""This module reads what runs used from sacct, which prints each run's steps below its own row.

CPU time and peak memory are those of seff: the sum of the steps' times, and the largest of the
steps' memory, in which all of a step's tasks are added up.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from tracker.core.records import Phase, SchedulerRecord
from tracker.core.units import parse_time_limit
from tracker.core.usage import MEGABYTE, Usage
from tracker.schedulers.commands import unreadable
from tracker.schedulers.slurm import records


class _Row(NamedTuple):
    """One row of sacct, for a run or a step. The fields have the names that sacct takes."""

    JobID: str
    State: str
    UID: str
    Submit: str
    Start: str
    End: str
    ElapsedRaw: str
    Timelimit: str
    TotalCPU: str
    NTasks: str
    NNodes: str
    ReqTRES: str
    AllocTRES: str
    TRESUsageInTot: str
    TRESUsageInMax: str
    ConsumedEnergyRaw: str

    @property
    def seconds(self) -> int:
        return _count(self.ElapsedRaw) or 0

    def used(self, resource: str) -> int | None:
        return _amount(records.split_tres(self.TRESUsageInTot).get(resource, ""))


FIELDS = _Row._fields
_AMOUNT = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)([KMGTP]?)", re.ASCII)
_NO_VALUES = (2**32 - 2, 2**32 - 1)
"""These are Slurm's NO_VAL and INFINITE. Their 64-bit forms have too many digits for `_AMOUNT`."""
_NOT_GATHERED = re.compile(r"^JobAcctGatherType\s*= (jobacct_gather/none|\(null\))$", re.MULTILINE)


@dataclass(slots=True)
class _Run:
    """The rows of one run."""

    parts: list[_Row]
    """A heterogeneous job has a row for each of its components. Any other has one."""
    steps: list[_Row] = field(default_factory=list)
    before_resizes: list[_Row] = field(default_factory=list)


def gathers_nothing(config: str) -> bool:
    """Return whether the output of `scontrol show config` says that no job is measured."""
    return _NOT_GATHERED.search(config) is not None


def parse(text: str, own_uid: str) -> list[SchedulerRecord]:
    """Return a record for each run, oldest first. Raise `QueryFailedError` for a malformed row."""
    return [
        _record(native_id, run, own_uid) for native_id, runs in _runs(text).items() for run in runs
    ]


def _runs(text: str) -> Mapping[str, Sequence[_Run]]:
    found: dict[str, list[_Run]] = defaultdict(list)
    for row in _rows(text):
        job, _, step = row.JobID.partition(".")
        native_id, _, component = job.partition("+")
        runs = found[native_id]
        if step or component not in ("", "0"):
            # A component's rows may follow those of a later run of the first component.
            began = (run for run in reversed(runs) if run.parts[0].Start <= row.Start)
            if run := next(began, runs[-1] if runs else None):
                (run.steps if step else run.parts).append(row)
        elif runs and runs[-1].parts[0].State == "RESIZING":
            runs[-1].before_resizes += runs[-1].parts
            runs[-1].parts = [row]
        else:
            runs.append(_Run([row]))
    return found


def _rows(text: str) -> Iterator[_Row]:
    for line in records.rows_of("sacct", text, records.SEPARATOR):
        values = line.split(records.SEPARATOR)
        if len(values) != len(FIELDS):
            raise unreadable("sacct", line)
        yield _Row._make(values)


def _record(native_id: str, run: _Run, own_uid: str) -> SchedulerRecord:
    first, last = (run.before_resizes or run.parts)[0], run.parts[0]
    phase, _ = records.STATES.get(last.State.partition(" ")[0], (Phase.UNKNOWN, None))
    ended_at = records.parse_time(last.End)
    # Once a job has ended, sacct shows its steps as ended too, even before they have reported.
    reported = [step for step in run.steps if step.TRESUsageInTot]
    is_lagging = not reported or any(s.seconds and not s.TRESUsageInTot for s in run.steps)
    return SchedulerRecord(
        native_id,
        phase,
        last.State,
        uid=None if own_uid == last.UID else last.UID,
        queued_at=records.parse_time(last.Submit),
        started_at=records.parse_time(first.Start),
        ended_at=ended_at,
        usage=_usage(run) if ended_at and not is_lagging else None,
    )


def _usage(run: _Run) -> Usage:
    given = [records.split_tres(part.AllocTRES) for part in run.parts]
    asked = [records.split_tres(part.ReqTRES) for part in run.parts]
    rows, gpus = (*run.before_resizes, *run.parts), _total(given, "gres/gpu")
    seconds = sum(row.seconds for row in (*run.before_resizes, run.parts[0]))
    sampled = _sampled(run.steps, seconds)
    busy = _largest(sampled, "gres/gpuutil") if gpus else None
    memory = _total(given, "mem")
    return Usage(
        run_seconds=seconds,
        cpu_seconds=sum(_cpu_seconds(step.TotalCPU) for step in run.steps) or None,
        max_rss_bytes=_largest(sampled, "mem"),
        node_rss_bytes=_node_peak(sampled),
        gpu_utilization=busy / 100 / gpus if gpus and busy is not None else None,
        gpu_memory_bytes=_largest(sampled, "gres/gpumem") if gpus else None,
        energy_joules=sum(_amount(row.ConsumedEnergyRaw) or 0 for row in rows) or None,
        nodes=_total(given, "node"),
        cpus=_total(given, "cpu"),
        gpus=gpus,
        gpu_type=",".join(_gpu_types(given)) or None,
        memory_bytes=memory,
        requested_cpus=_total(asked, "cpu"),
        requested_gpus=_total(asked, "gres/gpu"),
        # A request for each CPU or GPU comes to a definite amount only once those are allocated.
        requested_memory_bytes=memory or _total(asked, "mem"),
        time_limit_seconds=records.parse_limit(run.parts[0].Timelimit),
    )


def _sampled(steps: Sequence[_Row], seconds: int) -> list[_Row]:
    """Return the steps whose memory was sampled, or none if they say too little about the run.

    A step that is shorter than the site's interval has no sample. If such steps took up most of
    the run, what remains is only the script that started them.
    """
    sampled = [step for step in steps if step.used("mem")]
    unseen = [step for step in steps if not (step.used("mem") or step.JobID.endswith(".extern"))]
    has_work = any(step.JobID.rpartition(".")[2].isdigit() for step in sampled)
    return sampled if has_work or 2 * sum(step.seconds for step in unseen) <= seconds else []


def _largest(steps: Sequence[_Row], resource: str) -> int | None:
    return max((used for step in steps if (used := step.used(resource)) is not None), default=None)


def _node_peak(steps: Sequence[_Row]) -> int | None:
    """Return the most memory that one node may have needed, with steps that overlap added up."""
    changes = []
    for step in steps:
        total = step.used("mem") or 0
        largest_task = _amount(records.split_tres(step.TRESUsageInMax).get("mem", "")) or total
        tasks = math.ceil((_count(step.NTasks) or 1) / (_count(step.NNodes) or 1))
        share, start = min(total, largest_task * tasks), _amount(step.Start) or 0
        changes += [(start, share), (max(_amount(step.End) or 0, start + 1), -share)]
    return max(accumulate(change for _, change in sorted(changes)), default=None)


def _total(parts: Sequence[Mapping[str, str]], resource: str) -> int | None:
    """Add up a resource. A site may count it only by type, as in `gres/gpu:a100`."""
    total = 0
    for part in parts:
        typed = [text for name, text in part.items() if name.startswith(f"{resource}:")]
        for text in [part[resource]] if resource in part else typed:
            total += (_amount(text, MEGABYTE) if resource == "mem" else _count(text)) or 0
    return total or None


def _gpu_types(parts: Sequence[Mapping[str, str]]) -> list[str]:
    names = (name.partition("gres/gpu:")[2] for part in parts for name in part)
    return sorted(set(filter(None, names)))


def _amount(text: str, unit: int = 1) -> int | None:
    """Parse an amount such as `4096M`. `unit` is what a bare number counts."""
    match = _AMOUNT.fullmatch(text)
    if match is None or float(match[1]) in _NO_VALUES:
        return None
    amount = round(float(match[1]) * (1024 ** ("KMGTP".index(match[2]) + 1) if match[2] else unit))
    return amount if amount < 2**56 else None


def _count(text: str) -> int | None:
    amount = _amount(text)
    return amount if amount is not None and amount < 10**9 else None


def _cpu_seconds(text: str) -> float:
    """Parse a time such as `1-02:03:04` or `03:04.500`."""
    clock, _, fraction = text.partition(".")
    days, _, rest = clock.rpartition("-")
    with suppress(ValueError):
        seconds = parse_time_limit(rest).total_seconds() + float(f"0.{fraction}")
        return int(days or 0) * 86400 + seconds
    return 0
