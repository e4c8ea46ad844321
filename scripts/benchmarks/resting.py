"""A daemon between its chores: how soon it acts, what it costs, and whether it grows."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import processor_seconds, resident_megabytes
from benchmarks.sites import Site, Stopwatch
from benchmarks.slurm import closed_slurm

_SIZE = 100_000
_MEMORY = Work("A daemon's memory, after ten arrays", "after two", Target(1.1, _SIZE), unit="MB")
_IDLE = Work("That daemon, idle", target=Target(1, _SIZE), unit="% of a core")
_START = Work("From starting `tracker submit` until it calls sbatch", target=Target(1, _SIZE))
_WAVES = 10


def trial(folder: Path, size: int, rounds: int) -> Iterator[Figure]:
    waves = _WAVES if size >= 1000 else 2
    sbatch, tasks = Stopwatch(folder, "sbatch"), max(size // waves, 1)
    site = Site.new(folder, sbatch.setting)
    with closed_slurm(accounting=True), site.daemon() as pid:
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

        delays = [_until_sbatch(site, sbatch, n) for n in range(1, rounds + 1)]
        yield Figure(_START, size, statistics.median(delays))


def _until_sbatch(site: Site, sbatch: Stopwatch, number: int) -> float:
    earlier, began = len(sbatch.times), time.time()
    site.run("submit", "--", "true")
    site.wait_for(number, "submitted")
    return sbatch.times[earlier] - began
