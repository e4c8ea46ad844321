"""These trials time Python functions as jobs on a real Slurm, beside submitit.

Each tool has its default settings, and no daemon runs. A time includes making the executor.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import neg
from pathlib import Path

import submitit

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, long_rounds
from benchmarks.sites import Site
from sandboxes import start_sandbox
from tracker import Tracker

_MAP = Work("Small calls by `map`, until the last result", "submitit", Target(1, 1_000))
_CALL = Work("Single calls, mean time until the result", "submitit", Target(1, 7))
_AT_ONCE = 16
"""With many more jobs starting at once on a small machine, Slurm fails to launch some."""


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    site, folder = Site.new(directory), directory / "submitit"
    with (
        start_sandbox("slurm", SLURM_SANDBOX_CPUS=str(_AT_ONCE)),
        Tracker.open(site.settings) as tracker,
    ):

        def our_call() -> list[int]:
            with tracker.executor() as pool:
                return [pool.submit(neg, 0).result()]

        def their_call() -> list[int]:
            return [submitit.AutoExecutor(folder, "slurm").submit(neg, 0).result()]

        def our_map() -> list[int]:
            with tracker.executor() as pool:
                return list(pool.map(neg, range(size)))

        def their_map() -> list[int]:
            jobs = submitit.AutoExecutor(folder, "slurm").map_array(neg, range(size))
            return [job.result() for job in jobs]

        calls = [
            [_time(call, 1, at=turn / rounds) for call in (our_call, their_call)]
            for turn in range(rounds)
        ]
        ours, theirs = map(statistics.mean, zip(*calls, strict=True))
        yield replace(Figure.of_turns(_CALL, rounds, calls), ours=ours, theirs=theirs)
        maps = ((_time(our_map, size), _time(their_map, size)) for _ in long_rounds(rounds))
        yield Figure.of_turns(_MAP, size, maps)


def _time(work: Callable[[], list[int]], size: int, *, at: float = 0) -> float:
    """Time the work, which begins at this fraction of a second.

    Slurm starts jobs once a second, so both tools must meet it at the same points of that second.
    """
    time.sleep((at - time.time()) % 1)
    began = time.perf_counter()
    results = work()
    took = time.perf_counter() - began
    check(results == list(map(neg, range(size))), "each call gave its result")
    return took
