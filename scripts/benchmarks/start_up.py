"""This trial times the everyday commands as whole processes, against importing SQLModel alone."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import take_turns
from benchmarks.sites import Site
from benchmarks.slurm import slurm_with_partition_down
from sandboxes import output_of

_COMMANDS = ("submit -- true", "list", "show 1", "logs 1")
_IMPORT = "import gc, os; gc.disable(); import sqlmodel; os._exit(0)"


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    site, importing = Site.new(directory), partial(output_of, sys.executable, "-c", _IMPORT)
    with slurm_with_partition_down():
        site.run("submit", f"--array=1-{size}", "--", "true")
        for command in _COMMANDS:
            work = Work(
                f"`tracker {command}`, as a process", "importing SQLModel", Target(1.25, 50)
            )
            turns = take_turns(partial(site.run, *command.split()), importing, rounds=3 * rounds)
            yield Figure.of_turns(work, size, turns)
