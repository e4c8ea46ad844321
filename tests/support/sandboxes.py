"""This module starts the real servers in tests/sandboxes, and finds programs that tests need."""

import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.site import eventually

SCRIPTS = Path(__file__).parent.parent / "sandboxes"


class Sandbox:
    def __init__(self, kind):
        self.script = SCRIPTS / f"{kind}-sandbox"
        # The path must be short, because the directory holds sockets.
        self.folder = Path(tempfile.mkdtemp(prefix=f"{kind}-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.environment = {}

    def control(self, verb, *arguments, env=None, check=True):
        """Run the sandbox's script with a verb such as `up`, `stop` or `down`."""
        return subprocess.run(
            [self.script, verb, self.folder, *arguments],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=check,
        )

    def start_again(self, native_id):
        """Shorten a requeued job's two-minute delay to the time its node needs to clean up."""
        eventually(lambda: self.run("squeue", "-h", "-j", native_id, "-o", "%T") == "PENDING")
        self.run("scontrol", "update", f"job={native_id}", "StartTime=now+5")

    def run(self, *command):
        """Run one of the server's own commands, such as `squeue`, and return its output."""
        done = subprocess.run(
            list(map(str, command)),
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


def unavailable(why):
    """Skip the test with this reason, or fail it if `CI` is set."""
    if os.environ.get("CI"):
        pytest.fail(why, pytrace=False)
    pytest.skip(why)


def program(name, package=None):
    """Return a program's path, fetching the program if needed. Skip the test if that fails."""
    return _find("find-program", name, name, package or name)


def from_github(what):
    """Return the path of GitHub's `runner` or `openapi` description, fetching it if needed."""
    return _find("find-github", what, what)


def _find(script_name, name, *arguments):
    script = SCRIPTS / script_name
    with script.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = subprocess.run(
            [script, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    if done.returncode:
        unavailable(
            f"{name} is not installed, and could not be fetched: {done.stderr.strip()[-2000:]}"
        )
    return done.stdout.strip()


def newer_slurm():
    """Return the directory of Slurm 24.11, fetching it if needed. Skip the test if that fails."""
    _require_root_for_slurm()
    done = subprocess.run(
        [SCRIPTS / "find-slurm"], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        unavailable(f"Slurm 24.11 could not be fetched: {done.stderr.strip()[-2000:]}")
    return done.stdout.strip()


def _require_root_for_slurm():
    if os.geteuid() != 0:
        unavailable("the Slurm, Grid Engine and SSH sandboxes need root, on Debian")


@contextmanager
def started(kind, *options, env=None):
    """Run a private server for the block. Skip the test if the server cannot start."""
    if kind in ("slurm", "ssh", "gridengine"):
        _require_root_for_slurm()
    sandbox = Sandbox(kind)
    try:
        # Sandboxes of one kind start in turn, because each may install packages, and picks its
        # ports before it binds them.
        with sandbox.script.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            up = sandbox.control("up", *options, env=env, check=False)
        if up.returncode:
            unavailable(f"the {kind} sandbox did not start: {up.stderr.strip()}{_logs(sandbox)}")
        exports = [shlex.split(line)[1] for line in sandbox.control("env").stdout.splitlines()]
        sandbox.environment = dict(export.split("=", 1) for export in exports)
        if path := sandbox.environment.get("PATH"):
            sandbox.environment["PATH"] = path.replace("$PATH", os.environ["PATH"])
        yield sandbox
    finally:
        sandbox.control("down", check=False)
        shutil.rmtree(sandbox.folder, ignore_errors=True)


def _logs(sandbox):
    logs = sorted(sandbox.folder.rglob("*.log"), key=lambda path: path.stat().st_mtime)
    return f"\n{logs[-1].read_text(errors='replace')[-2000:]}" if logs else ""
