"""These trials time a sweep as one native array, against bare submissions. No job ever runs."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, long_rounds, seconds
from benchmarks.sites import Site, Stopwatch
from sandboxes import output_of, start_sandbox

_ON_GRID_ENGINE = Work("A sweep until released, on Grid Engine", "bare qsubs", Target(0.1, 1_000))
_ON_HTCONDOR = Work(
    "A sweep until released, on HTCondor", "bare condor_submits", Target(0.1, 1_000)
)


def on_grid_engine(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    return _in_turns(_ON_GRID_ENGINE, _time_grid_engine, directory, size, rounds)


def on_htcondor(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    return _in_turns(_ON_HTCONDOR, _time_htcondor, directory, size, rounds)


def _in_turns(
    work: Work,
    time_both: Callable[[Path, Path, int], tuple[float, float]],
    directory: Path,
    size: int,
    rounds: int,
) -> Iterator[Figure]:
    (script := directory / "job.sh").write_text('#!/bin/sh\necho "$1"\n')
    script.chmod(0o755)
    turns = (time_both(directory / str(turn), script, size) for turn in long_rounds(rounds))
    yield Figure.of_turns(work, size, turns)


def _time_grid_engine(directory: Path, script: Path, size: int) -> tuple[float, float]:
    with _grid_engine_with_queue_disabled():
        theirs = seconds(lambda: [output_of("qsub", script, str(n)) for n in range(size)])
        output_of("qdel", "-u", "*")
        ours = _time_sweep(directory, script, size, "gridengine", "qrls")
        states = re.findall(r"<state>(\w+)<", output_of("qstat", "-xml", "-g", "d"))
        check(states == ["qw"] * size, f"Grid Engine has {size} tasks, none held")
    return ours, theirs


def _time_htcondor(directory: Path, script: Path, size: int) -> tuple[float, float]:
    never = "requirements=false"
    (bare := script.with_suffix(".sub")).write_text(f"executable={script}\n{never}\nqueue\n")
    with start_sandbox("condor"):
        theirs = seconds(
            lambda: [output_of("condor_submit", bare, f"arguments={n}") for n in range(size)]
        )
        output_of("condor_rm", "-all")
        option = f"--scheduler-option={never}"
        ours = _time_sweep(directory, script, size, "htcondor", "condor_release", option)
        idle = output_of("condor_q", "-constraint", "JobStatus == 1", "-af", "ClusterId").split()
        check(idle == idle[:1] * size, f"HTCondor has {size} procs in one cluster, none held")
    return ours, theirs


def _time_sweep(
    directory: Path, script: Path, size: int, scheduler: str, release: str, *options: str
) -> float:
    """Time a daemon from the start of `tracker submit` until its last `release` command returns."""
    directory.mkdir()
    stopwatch = Stopwatch(directory, release)
    site = Site.new(directory, stopwatch.setting, scheduler=scheduler)
    with site.daemon():
        began = time.time()
        site.run("submit", *options, f"--param=n=1..{size}", script, "{n}")
        site.wait_for(size, "submitted")
        return stopwatch.times[-1] - began


@contextmanager
def _grid_engine_with_queue_disabled() -> Iterator[None]:
    with start_sandbox("gridengine"):
        output_of("qmod", "-d", "all.q")
        yield
