"""This module measures what a local job uses, with all the processes that it starts.

When a job ends, the system tells the CPU time of the processes that were waited for, and the peak
memory of the largest. Samples add the rest: processes that run side by side, and those that were
left in the background.
"""

import json
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tracker.system.files import read_regular, write_private
from tracker.system.processes import Sample, sample_processes

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 2
_PAUSE_PER_SECOND_OF_WORK = 50
"""With very many processes on the host, samples are taken less often, to cost at most 2%."""


class Reading(NamedTuple):
    """What a job used. It is stored by position, so a new field must come last, with a default."""

    cpu_seconds: float
    max_rss_bytes: int | None

    def save(self, path: Path) -> None:
        write_private(path, json.dumps(self).encode())

    @classmethod
    def load(cls, path: Path) -> "Reading | None":
        """Return the stored reading, or None if the file is missing or damaged."""
        try:
            cpu_seconds, max_rss_bytes, *_ = json.loads(read_regular(path))
            return cls(float(cpu_seconds), max_rss_bytes and int(max_rss_bytes))
        except (OSError, ValueError, TypeError, OverflowError):
            return None


class Meter:
    """A `Meter` follows the processes of one job, whose first process leads a session."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._began = time.monotonic()
        self._due = self._began + _FIRST_PAUSE
        self._peak = 0
        self._sampled_seconds = 0.0
        """The CPU time of the leader's descendants. In a killed job, nobody may wait for them."""
        self._orphans: dict[int, float] = {}
        """The CPU time of each process whose parent has gone, with that of its descendants."""

    def sample_if_due(self) -> None:
        if (now := time.monotonic()) >= self._due:
            before = time.process_time()
            self.sample()
            pause = min(max((now - self._began) / 20, _FIRST_PAUSE), _LONGEST_PAUSE)
            self._due = now + max(pause, (time.process_time() - before) * _PAUSE_PER_SECOND_OF_WORK)

    def sample(self) -> None:
        everyone, children = list(sample_processes()), defaultdict(list)
        for process in everyone:
            children[process.parent].append(process)
        session = {process.pid: process for process in everyone if process.session == self._leader}
        rss_bytes = 0
        for root in (process for process in session.values() if process.parent not in session):
            family = list(_with_descendants(root, children))
            rss_bytes += sum(process.rss_bytes for process in family)
            seconds = sum(process.cpu_seconds for process in family)
            if root.pid == self._leader:
                self._sampled_seconds = seconds
            else:
                self._orphans[root.pid] = seconds
        self._peak = max(self._peak, rss_bytes)

    def reading(self, waited_for: resource.struct_rusage) -> Reading:
        """Combine the samples with what the system said when the job's first process ended."""
        # A new process starts with its parent's peak, so a figure below ours says nothing.
        inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        largest = waited_for.ru_maxrss * 1024 if waited_for.ru_maxrss > inherited else 0
        counted = waited_for.ru_utime + waited_for.ru_stime + sum(self._orphans.values())
        cpu_seconds = max(counted, self._sampled_seconds)
        return Reading(round(cpu_seconds, 3), max(self._peak, largest) or None)


def _with_descendants(root: Sample, children: dict[int, list[Sample]]) -> Iterator[Sample]:
    family = [root]
    for process in family:
        yield process
        family += children.pop(process.pid, ())
