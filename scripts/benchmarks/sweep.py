"""This trial times `tracker submit --each`, from the start of the command until it has ended."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, Target, Work
from benchmarks.measuring import check, seconds
from benchmarks.sites import Site, count

_STORED = Work("A sweep from a table, stored", target=Target(10, 100_000))
_MAX_ROUNDS = 3


def trial(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    """Store a sweep whose rows each have their own arguments, name, output and variables."""
    script, table = directory / "train.sh", directory / "params.csv"
    script.write_text('#!/bin/sh\necho "$@"\n')
    rows = (f"0.{row % 1000:03},{row // 1000},{1 + row % 4}G\n" for row in range(size))
    table.write_text("lr,seed,mem\n" + "".join(rows))
    options = ["--each", str(table), "--key=sweep", "--name=train-{lr}", "--memory={mem}"]
    options += ["--output", f"{directory}/runs-{{lr}}/{{seed}}.log"]

    def store(number: int) -> float:
        site = Site.new(directory / f"site-{number}", scheduler="local")
        site.run("db", "upgrade")
        took = seconds(lambda: site.run("submit", *options, script, "--lr={lr}", "--seed={seed}"))
        with site.open() as context:
            check(count(context, "pending") == size, "each row is a pending job")
        return took

    yield Figure(_STORED, size, statistics.median(map(store, range(min(rounds, _MAX_ROUNDS)))))
