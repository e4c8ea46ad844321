"""These trials time chains of jobs that do nothing, in which each job depends on the last."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, wait_until
from benchmarks.sites import Site
from sandboxes import output_of, start_sandbox
from tracker import Tracker

_LENGTH = 20
_NATIVE = "`sbatch --dependency`"
_SCRIPTS = Work("A chain of scripts, which leave no hint", _NATIVE, Target(1.5, _LENGTH))
_COMMANDS = Work("A chain of commands", _NATIVE, Target(1.5, _LENGTH))
_LINK = Work("A link of a chain on `local`", target=Target(0.2, _LENGTH))
_MOST_ROUNDS = 3


def on_slurm(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    (script := directory / "job.sh").write_text("#!/bin/sh\ntrue\n")
    with start_sandbox("slurm"):
        times = [
            (
                _time_sbatch(script, size),
                _time_tracker(Site.new(directory / f"scripts-{number}"), script, size),
                _time_tracker(Site.new(directory / f"commands-{number}"), None, size),
            )
            for number in range(min(rounds, _MOST_ROUNDS))
        ]
    theirs, scripts, commands = map(statistics.median, zip(*times, strict=True))
    yield Figure(_SCRIPTS, size, scripts, theirs)
    yield Figure(_COMMANDS, size, commands, theirs)


def on_local(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    sites = (Site.new(directory / str(number), scheduler="local") for number in range(rounds))
    seconds = statistics.median(_time_tracker(site, None, size) for site in sites)
    yield Figure(_LINK, size, seconds / size)


def _time_sbatch(script: Path, size: int) -> float:
    """Return the seconds from the first submission until Slurm says that the last job is over."""
    began, dependency = time.perf_counter(), list[str]()
    for _ in range(size):
        job = output_of("sbatch", "--parsable", "--output=/dev/null", *dependency, script).strip()
        dependency = [f"--dependency=afterok:{job}"]
    query = ("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}")
    wait_until("the chain has ended", lambda: output_of(*query).strip() == "COMPLETED", 0.1)
    return time.perf_counter() - began


def _time_tracker(site: Site, script: Path | None, size: int) -> float:
    """Return the seconds from the first submission until a wait for the last job returns."""
    with site.daemon(), Tracker.open(site.settings) as tracker:
        began, needed = time.perf_counter(), list[int]()
        for _ in range(size):
            command = None if script else ["true"]
            job = tracker.submit(script, command=command, workdir=site.directory, after_ok=needed)
            needed = [job.id]
        check(tracker.wait(job).state == "finished", "the chain has finished")
        return time.perf_counter() - began
