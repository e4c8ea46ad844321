#!/usr/bin/env python3
"""This script kills the daemon at random moments on a real Slurm, and then checks each job.

The script starts a private Slurm from tests/sandboxes, so it needs root on Debian. At intervals,
while the daemon is dead, it stops slurmctld or slurmdbd, or waits until Slurm has purged the ended
jobs.

With --ssh, Slurm is on a login node that shares no files with the tracker. The connection is then
also cut or frozen at a random moment of each daemon's life, and sshd is stopped at intervals.

With --simulated, Slurm is the tests' fake, which needs the `dev` extra but no root. That makes
thousands of kills feasible.
"""

import json
import random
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

from sandboxes import TESTS, Sandbox, ignore_user_state, start_sandbox
from tracker import Job, Tracker

EXIT_CODES = (0, 0, 0, 3, 137)
DISRUPTIONS = ("slurmctld", "slurmdbd", "purge")
SSH_DISRUPTIONS = ("sshd", "purge")
KILLS_BETWEEN_DISRUPTIONS = 16
BURST = 30
"""This many jobs are submitted together, which is enough for their sbatch commands to overlap."""
CONNECTION_FAULTS = ("cut", "cut", "cut", "freeze")


class Trial:
    def __init__(self, slurm: Sandbox, directory: Path, database: str | None, seed: int) -> None:
        self.slurm, self.directory, self.generator = slurm, directory, random.Random(seed)
        self.config = directory / "tracker.toml"
        settings = f"database = {json.dumps(database)}\n" if database else ""
        settings += 'state_dir = "state"\n[clusters.hpc]\nscheduler = "slurm"\n'
        settings += 'poll_interval = "1s"\nmin_query_interval = "0.2s"\n'
        self.is_remote = slurm.kind == "ssh"
        if self.is_remote:
            settings += (
                f'ssh = {{ host = "login", config_file = "{slurm.directory}/ssh_config" }}\n'
            )
        self.config.write_text(settings)
        self.command = [sys.executable, "-m", "tracker", "--config", str(self.config)]
        self.workdir = Path("/home/hpc") if self.is_remote else directory
        self.expected: dict[int, int] = {}

    def submit(self, tracker: Tracker, count: int) -> None:
        codes = self.generator.choices(EXIT_CODES, k=count)
        note = f"echo $TRACKER_JOB_ID >> {self.workdir}/runs"
        rows = (
            {"command": f"{note}; sleep {self.generator.random():.1f}; exit {c}"} for c in codes
        )
        ids = (job.id for job in tracker.submit_many(rows, workdir=self.workdir))
        self.expected.update(zip(ids, codes, strict=True))

    def run_and_kill(self, max_seconds: float) -> None:
        """Start a daemon, and kill it after a random time of up to `max_seconds`.

        The time counts from the daemon's first log line, so that no kill is wasted on its imports.
        """
        with subprocess.Popen([*self.command, "run"], stderr=subprocess.PIPE, text=True) as daemon:
            assert daemon.stderr
            daemon.stderr.readline()
            self._let_run(daemon, max_seconds)
            if self.is_remote:
                self.slurm.control(self.generator.choice(CONNECTION_FAULTS))
                self._let_run(daemon, max_seconds)
            daemon.kill()
            log = daemon.communicate()[1]
        if self.is_remote:
            self.slurm.control("cut")
        if daemon.returncode != -signal.SIGKILL or "Traceback" in log:
            raise click.ClickException(f"the daemon failed by itself: {log}")

    def _let_run(self, daemon: subprocess.Popen[str], max_seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            daemon.communicate(timeout=self.generator.uniform(0, max_seconds))

    @contextmanager
    def disrupt(self, kind: str | None) -> Iterator[None]:
        """Stop the named server during the block, or first wait for Slurm to purge jobs."""
        if kind == "purge":
            while self.slurm.run("squeue", "-h", "--states=running,completing,completed,failed"):
                time.sleep(1)
        elif kind:
            self.slurm.control("stop", *([] if self.is_remote else [kind]))
        yield
        if kind not in (None, "purge"):
            self.slurm.control("up")

    def faults(self, jobs: list[Job]) -> Iterator[str]:
        """Describe each job that did not run once, has a wrong verdict, or is still queued."""
        runs = Counter(map(int, self.slurm.run("cat", f"{self.workdir}/runs").split()))
        for job in jobs:
            code = self.expected[job.id]
            if runs[job.id] != 1:
                yield f"job {job.id} ran {runs[job.id]} times"
            if (job.state, job.exit_code) != ("failed" if code else "finished", code):
                yield f"job {job.id} exited with {code}, and is {job.state}: {job.detail}"
        for line in self.slurm.run("squeue", "--noheader", "--format=%i %T").splitlines():
            yield f"left in the queue: {line}"


@click.command(help=__doc__)
@click.option("--jobs", default=3000, show_default=True, type=click.IntRange(min=1))
@click.option("--kills", default=300, show_default=True, type=click.IntRange(min=1))
@click.option("--seed", default=1, show_default=True)
@click.option("--database", metavar="URL", help="An empty PostgreSQL database, in place of SQLite.")
@click.option("--ssh", is_flag=True, help="Reach Slurm over SSH, and cut the connection too.")
@click.option("--simulated", is_flag=True, help="Use a simulated Slurm, and SQLite.")
def main(
    jobs: int, kills: int, seed: int, database: str | None, ssh: bool, simulated: bool
) -> None:
    ignore_user_state()
    if simulated:
        if ssh or database:
            raise click.UsageError("--simulated goes with neither --ssh nor --database.")
        program = [sys.executable, "-m", "tests.proof.simulated_kills"]
        sys.exit(subprocess.call([*program, *map(str, (jobs, kills, seed))], cwd=TESTS.parent))
    kinds = SSH_DISRUPTIONS if ssh else DISRUPTIONS
    sandbox = ("ssh", "--slurm") if ssh else ("slurm",)
    every = max(min(KILLS_BETWEEN_DISRUPTIONS, kills // (len(kinds) + 1)), 1)
    with (
        tempfile.TemporaryDirectory(prefix="kill-") as directory,
        start_sandbox(*sandbox, SLURM_SANDBOX_MIN_JOB_AGE="2") as slurm,
    ):
        trial = Trial(slurm, Path(directory), database, seed)
        with Tracker.open(trial.config) as tracker:
            for kill in range(1, kills + 1):
                while (stored := len(trial.expected)) < jobs * kill // kills:
                    trial.submit(tracker, min(BURST, jobs - stored))
                kind = None if kill % every else kinds[kill // every % len(kinds)]
                with trial.disrupt(kind):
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
