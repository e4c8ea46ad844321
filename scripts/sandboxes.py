"""This module starts private servers from tests/sandboxes, for scripts that need a real one."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

TESTS = Path(__file__).resolve().parent.parent / "tests"


@dataclass(frozen=True)
class Sandbox:
    kind: str
    directory: Path
    settings: dict[str, str]

    def control(self, verb: str, *more: str) -> str:
        script = TESTS / f"sandboxes/{self.kind}-sandbox"
        return output_of(script, verb, self.directory, *more, **self.settings)

    def run(self, *command: str) -> str:
        """Run one of the scheduler's commands where they work, and return its output."""
        return self.control("run", *command) if self.kind == "ssh" else output_of(*command)


@contextmanager
def start_sandbox(kind: str, *options: str, **settings: str) -> Iterator[Sandbox]:
    """Run a private server during the block, and point this process's environment at it."""
    # The directory is in /tmp because the path of a socket must be short.
    with tempfile.TemporaryDirectory(prefix=f"{kind}-", dir="/tmp") as name:
        sandbox = Sandbox(kind, Path(name), settings)
        sandbox.directory.chmod(0o755)
        try:
            sandbox.control("up", *options)
            exports = (shlex.split(line)[1] for line in sandbox.control("env").splitlines())
            for name, _, value in (export.partition("=") for export in exports):
                os.environ[name] = value.replace("$PATH", os.environ["PATH"])
            yield sandbox
        finally:
            sandbox.control("down")


def output_of(*command: str | Path, **variables: str) -> str:
    """Run a command with extra variables, and return its output. Raise if it fails."""
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return done.stdout


def ignore_user_state() -> None:
    """Unset the variables that would override a trial's settings with the user's own state."""
    for name in ("TRACKER_STATE_DIR", "TRACKER_DATABASE"):
        os.environ.pop(name, None)
