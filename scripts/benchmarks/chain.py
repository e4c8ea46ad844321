"""These trials time chains of jobs that do nothing, in which each job depends on the last."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, long_rounds, seconds, wait_until
from benchmarks.sites import Site
from sandboxes import output_of, start_sandbox
from tracker import Tracker

_LENGTH = 20
_NATIVE = "`sbatch --dependency`"
_SCRIPTS = Work("A chain of scripts, which leave no hint", _NATIVE, Target(1.5, _LENGTH))
_COMMANDS = Work("A chain of commands", _NATIVE, Target(1.5, _LENGTH))
_LINK = Work("A link of a chain on `local`", target=Target(0.2, _LENGTH))
_CANCELLED = Work("The rest of a chain, cancelled after its head")


def on_slurm(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    (script := directory / "job.sh").write_text("#!/bin/sh\ntrue\n")
    with start_sandbox("slurm"):
        times = [
            (
                _time_sbatch(script, size),
                _time_tracker(Site.new(directory / f"scripts-{number}"), script, size),
                _time_tracker(Site.new(directory / f"commands-{number}"), None, size),
            )
            for number in long_rounds(rounds)
        ]
    yield Figure.of_turns(_SCRIPTS, size, ((ours, theirs) for theirs, ours, _ in times))
    yield Figure.of_turns(_COMMANDS, size, ((ours, theirs) for theirs, _, ours in times))


def on_local(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    sites = (Site.new(directory / str(number), scheduler="local") for number in range(rounds))
    yield Figure.of_turns(_LINK, size, ([_time_tracker(it, None, size) / size] for it in sites))


def cancelling(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    sites = (Site.new(directory / str(turn), scheduler="local") for turn in long_rounds(rounds))
    yield Figure.of_turns(_CANCELLED, size, ([_time_cancelling(site, size)] for site in sites))


def _time_cancelling(site: Site, size: int) -> float:
    """Return the seconds from cancelling the first job until a wait for the last returns."""
    with Tracker.open(site.settings) as tracker:
        first = last = tracker.submit(command=["true"], hold=True)
        for _ in range(size - 1):
            last = tracker.submit(command=["true"], after_ok=[last.id])
        took = seconds(lambda: (tracker.cancel(first), tracker.wait(last)))
        check(tracker.get(last).reason == "dependency", "the last job was cancelled")
    return took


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
