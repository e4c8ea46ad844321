#!/usr/bin/env python3
"""This script compares the tracker's speed with PSI/J, submitit and bare commands.

It prints Markdown tables, and needs the `benchmark` extra. It starts a private Slurm and
PostgreSQL, so it also needs root on Debian. Name TRIALS to run only those. The exit status is 1 if
a target is missed or a verdict is wrong.
"""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import click

from benchmarks import report
from benchmarks.figures import Figure
from sandboxes import ignore_user_state

TRIALS = {
    "jobs": ("benchmarks.slurm:separate_jobs", 1_000),
    "ssh": ("benchmarks.ssh:trial", 1_000),
    "array": ("benchmarks.slurm:array", 1_000),
    "gridengine": ("benchmarks.native_arrays:on_grid_engine", 1_000),
    "htcondor": ("benchmarks.native_arrays:on_htcondor", 1_000),
    "chain": ("benchmarks.chain:on_slurm", 20),
    "link": ("benchmarks.chain:on_local", 20),
    "cancel": ("benchmarks.chain:cancelling", 1_000),
    "start": ("benchmarks.start_up:trial", 50),
    "file": ("benchmarks.large_submission:trial", 50_000),
    "sweep": ("benchmarks.sweep:trial", 10_000),
    "functions": ("benchmarks.functions:trial", 1_000),
    "history": ("benchmarks.history:trial", 100_000),
    "queue": ("benchmarks.history:long_queue", 1_000_000),
    "sqlite": ("benchmarks.writing:on_sqlite", 10_000),
    "postgres": ("benchmarks.writing:on_postgres", 10_000),
    "log": ("benchmarks.event_log:trial", 20_000),
    "daemon": ("benchmarks.idle_daemon:trial", 10_000),
}
"""This table has each trial's function and size. A trial runs at that size and at ten times it.

The functions are named by strings, so that one trial's imports do not count as another's memory.
"""
_AT_ONE_SIZE = (
    "ssh",
    "gridengine",
    "htcondor",
    "chain",
    "link",
    "cancel",
    "start",
    "functions",
    "queue",
)
"""These trials run only at their own size, since a larger one would add only waiting."""


@click.command(help=__doc__)
@click.argument("trials", nargs=-1, type=click.Choice([*TRIALS, "verdicts"]), metavar="[TRIALS]...")
@click.option(
    "--scale",
    default=1.0,
    type=click.FloatRange(0.001, 10),
    help="Multiply each size by this. A target is checked only at the size that it was set for.",
)
@click.option(
    "--rounds",
    default=7,
    show_default=True,
    type=click.IntRange(min=1),
    help="Repeat each short measurement this many times, and each long one up to three times.",
)
@click.option("--one-size", is_flag=True, help="Do not repeat any trial at ten times its size.")
def main(trials: tuple[str, ...], scale: float, rounds: int, one_size: bool) -> None:
    if not all(map(find_spec, ("htcondor2", "psij", "psycopg", "submitit"))):
        raise click.ClickException("install the tracker with its `benchmark` extra")
    ignore_user_state()
    figures: list[Figure] = []
    for name in [name for name in trials or TRIALS if name in TRIALS]:
        trial, size = TRIALS[name]
        small = max(round(size * scale), 2)
        for size in (small,) if one_size or name in _AT_ONE_SIZE else (small, small * 10):
            click.echo(f"{name}: {size:,}", err=True)
            with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
                figures += resolve_name(trial)(Path(directory), size, rounds)
    click.echo(report.machine())
    if figures:
        click.echo(f"\n{report.figures(figures)}\n\n{report.growth(figures)}")
    verdicts = []
    if "verdicts" in trials or not trials:
        with tempfile.TemporaryDirectory(prefix="benchmark-") as directory:
            verdicts = list(resolve_name("benchmarks.verdicts:trial")(Path(directory)))
        click.echo(f"\n{report.verdicts(verdicts)}")
    is_wrong = any(row.ours != row.truth for row in verdicts)
    sys.exit(is_wrong or any(figure.misses_target for figure in figures))


if __name__ == "__main__":
    main()
