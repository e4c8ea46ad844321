"""A site is a tracker's settings and state, in a directory of their own."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from benchmarks.measuring import check, wait_until
from sandboxes import output_of
from tracker import config
from tracker.context import ClusterSession, Context
from tracker.store import components, leases
from tracker.store.leases import Holder, Lease
from tracker.system import log
from tracker.system.processes import Process, collect_garbage_less_often

CLUSTER = "hpc"


@dataclass(frozen=True)
class Site:
    directory: Path

    @classmethod
    def new(
        cls,
        directory: Path,
        more: str = "",
        *,
        scheduler: str = "slurm",
        database: str | None = None,
    ) -> Self:
        """Write the settings. `more` is TOML that follows the cluster's; the rest are defaults."""
        directory.mkdir(exist_ok=True)
        site = cls(directory)
        lines = [f"database = {json.dumps(database)}"] if database else []
        lines += ['state_dir = "state"', 'log_file = "tracker.log"']
        lines += [f"[clusters.{CLUSTER}]", f'scheduler = "{scheduler}"', more]
        site.settings.write_text("\n".join(lines))
        return site

    @property
    def settings(self) -> Path:
        return self.directory / "tracker.toml"

    def run(self, *arguments: str | Path) -> str:
        return output_of(*self.command, *arguments)

    def open(self) -> closing[Context]:
        return closing(Context.open(config.load(self.settings)))

    def configure_like_daemon(self) -> None:
        """Give the calling process a daemon's garbage collection and log file."""
        collect_garbage_less_often()
        log.to_file(self.directory / "tracker.log")

    @contextmanager
    def daemon(self) -> Iterator[int]:
        """Run a daemon during the block. Yield its process id once it has made its first poll."""
        with (
            self.open() as context,
            subprocess.Popen([*self.command, "run"], stderr=subprocess.DEVNULL) as process,
        ):

            def has_polled() -> object:
                check(process.poll() is None, "the daemon runs")
                with context.database.read() as connection:
                    return components.health_of(connection, CLUSTER).reached_at

            try:
                wait_until("the daemon has polled", has_polled)
                yield process.pid
            finally:
                process.terminate()

    @contextmanager
    def serving(self) -> Iterator[str]:
        """Run `tracker serve` during the block, and yield the address of the status page."""
        command = [*self.command, "serve", "--port=0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            try:
                check(
                    (first_line := process.stderr.readline()).startswith("Serving"),
                    "the page is served",
                )
                yield first_line.split()[-1]
            finally:
                process.terminate()

    def wait_for(self, number: int, state: str) -> None:
        with self.open() as context:
            wait_until(f"{number} jobs are {state}", lambda: count(context, state) == number, 0.5)

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "tracker", "--config", str(self.settings)]


class Stopwatch:
    """A stopwatch wraps a scheduler's command, and records when each call begins and ends."""

    def __init__(self, directory: Path, program: str) -> None:
        self._notes = directory / f"{program}.times"
        self._notes.touch()
        self._notes.chmod(0o666)  # Over SSH, the command runs as another user.
        note = f"date +%s.%N >> {shlex.quote(str(self._notes))}"
        script = f'{note}; {program} "$@"; status=$?; {note}; exit $status'
        self.setting = f"commands.{program} = {json.dumps(['sh', '-c', script, program])}\n"

    @property
    def times(self) -> list[float]:
        return list(map(float, self._notes.read_text().split()))


def count(context: Context, state: str) -> int:
    query = sa.text("SELECT count(*) FROM jobs WHERE state = :state")
    with context.database.read() as connection:
        return int(connection.scalar(query, {"state": state}))


@contextmanager
def hold_lease(context: Context, name: str) -> Iterator[Lease]:
    holder = Holder.new("command", Process.of(os.getpid()), context.now())
    lease = leases.take(context.database, name, holder)
    assert lease
    try:
        yield lease
    finally:
        leases.give_back(context.database, holder)


@contextmanager
def open_session(site: Site) -> Iterator[ClusterSession]:
    """Open the site, and hold its cluster's lease during the block."""
    with site.open() as context, hold_lease(context, leases.for_cluster(CLUSTER)) as lease:
        yield ClusterSession(context, context.clusters[CLUSTER], lease)
