#!/usr/bin/env python3
"""Kills the daemon at random moments while it runs jobs on a real Slurm, and checks each job.

It starts a private Slurm from tests/sandboxes, so it needs root on Debian. Now and then, while the
daemon is dead, it stops slurmctld or slurmdbd, or waits until Slurm has purged the ended jobs.
"""

import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from tracker import Job, Tracker

SANDBOX = Path(__file__).resolve().parent.parent / "tests/sandboxes/slurm-sandbox"
EXIT_CODES = (0, 0, 0, 3, 137)
MISHAPS = ("slurmctld", "slurmdbd", "purge")
KILLS_BETWEEN_MISHAPS = 8


class Trial:
    def __init__(self, folder: Path, database: str | None, seed: int) -> None:
        self.folder, self.chance = folder, random.Random(seed)
        self.config = folder / "tracker.toml"
        settings = f"database = {json.dumps(database)}\n" if database else ""
        settings += 'state_dir = "state"\n[clusters.hpc]\nscheduler = "slurm"\n'
        self.config.write_text(f'{settings}poll_interval = "1s"\nmin_query_interval = "0.2s"\n')
        self.expected: dict[int, int] = {}

    def submit(self, tracker: Tracker, count: int) -> None:
        codes = self.chance.choices(EXIT_CODES, k=count)
        note = f"echo $TRACKER_JOB_ID >> {self.folder}/runs"
        rows = ({"command": f"{note}; sleep {self.chance.random():.1f}; exit {c}"} for c in codes)
        ids = (job.id for job in tracker.submit_many(rows, workdir=self.folder))
        self.expected.update(zip(ids, codes, strict=True))

    def run_and_kill(self, seconds_at_most: float) -> None:
        """The time counts from when it is at work, so that no kill is wasted on its imports."""
        command = [sys.executable, "-m", "tracker", "--config", str(self.config), "run"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            assert daemon.stderr
            daemon.stderr.readline()
            with suppress(subprocess.TimeoutExpired):
                daemon.communicate(timeout=self.chance.uniform(0, seconds_at_most))
            daemon.kill()
            log = daemon.communicate()[1]
        if daemon.returncode != -signal.SIGKILL or "Traceback" in log:
            raise click.ClickException(f"the daemon failed by itself: {log}")

    @contextmanager
    def mishap(self, kind: str | None) -> Iterator[None]:
        if kind == "purge":
            while slurm("squeue", "--noheader", "--states=running,completing,completed,failed"):
                time.sleep(1)
        elif kind:
            sandbox("stop", self.folder, kind)
        yield
        if kind in ("slurmctld", "slurmdbd"):
            sandbox("up", self.folder)

    def faults(self, jobs: list[Job]) -> Iterator[str]:
        runs = Counter(map(int, (self.folder / "runs").read_text().split()))
        for job in jobs:
            code = self.expected[job.id]
            if runs[job.id] != 1:
                yield f"job {job.id} ran {runs[job.id]} times"
            if (job.state, job.exit_code) != ("failed" if code else "finished", code):
                yield f"job {job.id} exited with {code}, and is {job.state}: {job.detail}"
        for line in slurm("squeue", "--noheader", "--format=%i %T").splitlines():
            yield f"left in the queue: {line}"


def slurm(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def sandbox(verb: str, folder: Path, *more: str) -> str:
    forgetful = os.environ | {"SLURM_SANDBOX_MIN_JOB_AGE": "2"}
    command = [str(SANDBOX), verb, str(folder / "slurm"), *more]
    done = subprocess.run(command, env=forgetful, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stderr.strip())
    return done.stdout


@contextmanager
def private_slurm() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kill-", dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        try:
            sandbox("up", folder)
            exports = (shlex.split(line)[1] for line in sandbox("env", folder).splitlines())
            os.environ.update(dict(export.split("=", 1) for export in exports))
            yield folder
        finally:
            sandbox("down", folder)


@click.command(help=__doc__)
@click.option("--jobs", default=1000, show_default=True, type=click.IntRange(min=1))
@click.option("--kills", default=100, show_default=True, type=click.IntRange(min=1))
@click.option("--seed", default=1, show_default=True)
@click.option("--database", metavar="URL", help="An empty PostgreSQL database, in place of SQLite.")
def main(jobs: int, kills: int, seed: int, database: str | None) -> None:
    for name in ("TRACKER_STATE_DIR", "TRACKER_DATABASE"):  # They would beat the trial's settings.
        os.environ.pop(name, None)
    every = max(min(KILLS_BETWEEN_MISHAPS, kills // (len(MISHAPS) + 1)), 1)
    with private_slurm() as folder:
        trial = Trial(folder, database, seed)
        with Tracker.open(trial.config) as tracker:
            for kill in range(1, kills + 1):
                trial.submit(tracker, jobs * kill // kills - len(trial.expected))
                kind = None if kill % every else MISHAPS[kill // every % len(MISHAPS)]
                with trial.mishap(kind):
                    # Slurm's commands take about 9 seconds to give up on a server.
                    trial.run_and_kill(12 if kind == "slurmctld" else 1)
            ended = tracker.wait(trial.expected, timeout="20m")
            tracker.run_once()
            faults = list(trial.faults(ended))
    again = sum(job.attempt > 1 for job in ended)
    click.echo(f"{len(ended)} jobs, {kills} kills; {again} jobs needed another submission.")
    click.echo("\n".join(faults) or "None ran twice, none was lost, and each verdict is right.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
