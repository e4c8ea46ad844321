"""This trial measures a `--from` file of many rows: its memory, and how long others wait for it."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, peak_megabytes, seconds
from benchmarks.sites import Site, count
from tracker import Tracker

_SIZE = 500_000
_STORED = Work("A `--from` file, stored")
_MEMORY = Work("The peak memory of that `submit`", target=Target(300, _SIZE), unit="MB")
_WAIT = Work("The longest that another submit takes meanwhile", target=Target(1, _SIZE))


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    """Store rows that each have their own command, name, key and variable, and a label."""
    with (path := directory / "jobs.jsonl").open("w") as file:
        for n in range(size):
            row = {"command": ["./solve", f"--mesh=m{n}"], "name": f"solve-{n}", "key": f"k{n}"}
            print(json.dumps(row | {"env": {"SEED": n}, "labels": {"set": n // 1000}}), file=file)
    site, waits = Site.new(directory, scheduler="local"), []
    with Tracker.open(site.settings) as tracker:
        began, command = time.perf_counter(), [*site.command, "submit", "--from", str(path)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            megabytes = 0.0
            while run.poll() is None:
                with suppress(OSError, ValueError):  # The process may just have ended.
                    megabytes = peak_megabytes(run.pid)
                waits.append(seconds(lambda: tracker.submit(command="true")))
                time.sleep(0.1)
        took = time.perf_counter() - began
    with site.open() as context:
        check(count(context, "pending") == size + len(waits), "each row is a pending job")
    yield Figure(_STORED, size, took, megabytes=megabytes)
    yield Figure(_MEMORY, size, megabytes)
    yield Figure(_WAIT, size, max(waits))
