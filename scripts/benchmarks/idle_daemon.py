"""This trial measures an idle daemon: how soon it acts, its CPU use, and its memory's growth."""

import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import medians, processor_seconds, resident_megabytes
from benchmarks.sites import Site, Stopwatch
from benchmarks.slurm import slurm_with_partition_down
from sandboxes import output_of
from tracker import Tracker

_SIZE = 100_000
_MEMORY = Work(
    "A daemon's memory, after the last of its arrays",
    "after the second",
    Target(1.1, _SIZE),
    unit="MB",
)
_IDLE = Work("That daemon, idle", target=Target(1, _SIZE), unit="% of a core")
_START = Work("From starting `tracker submit` until it calls sbatch", target=Target(1, _SIZE))
_STARTING = Work("Of that, until the job is stored", "importing SQLModel")
_IMPORT = "import gc, os; gc.disable(); import sqlmodel; os._exit(0)"
_WAVES = 10


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    waves = _WAVES if size >= 1000 else 3
    sbatch, tasks = Stopwatch(directory, "sbatch"), max(size // waves, 1)
    site = Site.new(directory, sbatch.setting)
    with slurm_with_partition_down(accounting=True), site.daemon() as pid:
        memory = []
        for wave in range(1, waves + 1):
            site.run("submit", f"--array=1-{tasks}", "--", "true")
            site.wait_for(tasks, "submitted")
            site.run("cancel", "--state=submitted")
            site.wait_for(tasks * wave, "cancelled")
            memory.append(resident_megabytes(pid))
        yield Figure(_MEMORY, size, memory[-1], memory[1])

        length, before = min(max(size / 1000, 1), 60), processor_seconds(pid)
        time.sleep(length)
        yield Figure(_IDLE, size, (processor_seconds(pid) - before) / length * 100)

        delays = [_time_until_sbatch(site, sbatch, n) for n in range(1, rounds + 1)]
    in_all, once_stored = map(statistics.median, zip(*delays, strict=True))
    [importing] = medians(lambda: output_of(sys.executable, "-c", _IMPORT), rounds=rounds)
    yield Figure(_START, size, in_all)
    yield Figure(_STARTING, size, in_all - once_stored, importing)


def _time_until_sbatch(site: Site, sbatch: Stopwatch, number: int) -> tuple[float, float]:
    """Return the seconds until sbatch is called: from `submit` starting, and from its commit."""
    earlier, began = len(sbatch.times), time.time()
    job = site.run("submit", "--", "true")
    site.wait_for(number, "submitted")
    with Tracker.open(site.settings) as tracker:
        stored, called = tracker.get(job).created_at.timestamp(), sbatch.times[earlier]
    return called - began, called - stored
