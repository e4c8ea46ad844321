"""This module gives tests the tracker as a user has it: a settings file and a command to run."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.support import fork_server
from tracker import Tracker
from tracker.system.processes import Process

ROOT = Path(__file__).parent.parent.parent
COMMAND = [sys.executable, "-P", "-m", "tracker"]


def eventually(probe, timeout=60):
    """Call `probe` until it returns a true value, and return that value. Fail after `timeout`.

    Use this only to wait for another process, whose clock the test cannot control.
    """
    began = time.monotonic()
    while not (result := probe()):
        waited = time.monotonic() - began
        assert waited < timeout, "it did not happen in time"
        time.sleep(min(max(waited / 8, 0.05), 0.5))  # A long wait should leave the CPU to others.
    return result


def toml(value):
    """Format a value as inline TOML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(inner)}" for key, inner in value.items()) + "}"
    return json.dumps(value, default=str)


def is_alive(pid):
    return not Process.of(pid).is_dead


def kill(process):
    """Kill a child and collect it. If it is running and leads a process group, kill that group."""
    with process:
        if process.poll() is None and os.getpgid(process.pid) == process.pid:
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()


class Site:
    """A `Site` is one installation in a directory. Leaving its block kills what it started."""

    real_exec = False
    """The `real_exec` marker sets this, so that each command starts in a fresh interpreter."""

    def __init__(self, folder, database=None):
        self.database = {"database": database} if database else {}
        self.folder = folder
        self.state = folder / "state"
        self.config = folder / "tracker.toml"
        self.env = {"TRACKER_CONFIG": str(self.config)}
        self._processes = []
        self._api = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            kill(process)
        if self._api:
            self._api.close()
        spools = [*self.state.glob("local/*/*"), self.state / "hooks"]
        for queued in (path for spool in spools for path in spool.glob("queued/*")):
            queued.unlink(missing_ok=True)
        for running in (path for spool in spools for path in spool.glob("running/[0-9]*")):
            with suppress(OSError, ValueError, TypeError):
                leader = Process(*json.loads(running.read_text())["leader"])
                if not leader.is_dead:
                    os.killpg(leader.pid, signal.SIGKILL)

    def configure(self, *, settings=None, **clusters):
        """Write the settings file. Each keyword but `settings` is the table of one cluster."""
        values = {
            "state_dir": self.state,
            **self.database,
            **(settings or {}),
            "clusters": clusters,
        }
        self.config.write_text("".join(f"{key} = {toml(value)}\n" for key, value in values.items()))

    @property
    def api(self):
        """Return a `Tracker` in the test's own process, opening it at the first use."""
        self._api = self._api or Tracker.open(self.config)
        return self._api

    def start(self, *arguments, env=None, **options):
        """Start a `tracker` command, and return its `Popen`.

        The command is forked from the fork server, unless it needs a fresh interpreter: because
        the test is marked `real_exec`, gives `options` for `Popen`, or sets a variable that Python
        reads as it starts.
        """
        environment = os.environ | self.env | (env or {})
        if self.real_exec or options or not fork_server.SERVER.can_fork(environment):
            popen, program = subprocess.Popen, COMMAND
        else:
            popen, program = fork_server.ForkedCommand, []
        process = popen(
            [*program, *map(str, arguments)],
            env=environment,
            cwd=self.folder,
            encoding="utf-8",
            errors="surrogateescape",
            **fork_server.PIPES | options,
        )
        self._processes.append(process)
        return process

    def run(self, *arguments, status=0, stdin=None, env=None):
        """Run a `tracker` command to its end, and assert its exit status and no traceback."""
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(stdin, timeout=200)
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def submit(self, *arguments, **options):
        return int(self.run("submit", *arguments, **options).stdout)

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def events(self, job):
        return [transition.event for transition in self.api.history(job)]

    def end(self, job):
        job = self.api.get(job)
        return job.state, job.reason, job.exit_code

    def until(self, job, state, timeout=60):
        """Wait for the job to reach the state. A daemon or a waiting command must be running."""
        return eventually(lambda: (now := self.api.get(job)).state == state and now, timeout)

    def until_exists(self, name):
        eventually((self.folder / name).exists)

    def drive(self, job, state, timeout=60):
        """Make passes in this process until the job is in the state, and return the job."""

        def arrived():
            self.api.run_once()
            return (now := self.api.get(job)).state == state and now

        return eventually(arrived, timeout)
