"""This trial measures an idle daemon: how soon it acts, its CPU use, and its memory's growth."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import processor_seconds, resident_megabytes
from benchmarks.sites import Site, Stopwatch
from benchmarks.slurm import slurm_with_partition_down

_SIZE = 100_000
_MEMORY = Work(
    "A daemon's memory, after the last of its arrays",
    "after the second",
    Target(1.1, _SIZE),
    unit="MB",
)
_IDLE = Work("That daemon, idle", target=Target(1, _SIZE), unit="% of a core")
_START = Work("From starting `tracker submit` until it calls sbatch", target=Target(1, _SIZE))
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
    yield Figure.of_turns(_START, size, zip(delays))


def _time_until_sbatch(site: Site, sbatch: Stopwatch, number: int) -> float:
    """Return the seconds from starting `submit` until sbatch is called."""
    earlier, began = len(sbatch.times), time.time()
    site.run("submit", "--", "true")
    site.wait_for(number, "submitted")
    return sbatch.times[earlier] - began
