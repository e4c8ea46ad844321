"""This module runs external commands, never through a shell, with limits on time and output."""

import errno
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import IO

from tracker.core.units import format_duration
from tracker.system.abortable import Abortable
from tracker.system.files import describe

MAX_OUTPUT = 384 * 2**20
"""This is enough for squeue to list a million jobs."""
_MAX_LINES = 10_000_000
"""Output of tiny lines would otherwise take 20 times its size in memory once it is split."""
_KEPT_ERROR_BYTES = 8 * 2**20
_MAX_MESSAGE_LENGTH = 2000
_POLL_SECONDS = 0.1
_FIRST_PAUSE_SECONDS = 0.00002
_KILL_SECONDS = 2


class CommandError(Exception):
    """The command did not run to its end. It may still have had its effect."""


class NotStartedError(CommandError):
    """The command could not be started, so it has had no effect."""


class TooLongError(NotStartedError):
    """The arguments and the environment are larger than the operating system allows."""


@dataclass(frozen=True)
class Result:
    """A `Result` is the exit status and the output of a command that ran to its end."""

    program: str
    status: int
    """A negative status is the number of the signal that killed the command."""
    output: bytes | bytearray
    stderr: str

    @cached_property
    def stdout(self) -> str:
        """Return the output as text, which can take four times the memory of its bytes."""
        return decode(self.output)

    @property
    def complaint(self) -> str:
        """Return the command's error message on one line, or its exit status if it had none."""
        message = summarize(self.stderr) or summarize(self.stdout)
        return message or f"{self.program} exited with status {self.status} and said nothing"


class Shell(Abortable):
    """A `Shell` runs commands, each with the same time limit."""

    def __init__(self, timeout: timedelta, aborted: Event | None = None) -> None:
        super().__init__(aborted)
        self._timeout = timeout

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | None = None,
        stdin: bytes | None = None,
    ) -> Result:
        """Run a command and return its result, whatever its exit status.

        The program is looked up on the tracker's own PATH, not on the one in `env`. Raise
        `NotStartedError` if it cannot be started. If it exceeds a limit or is aborted, kill its
        process group and raise `CommandError`.
        """
        program = Path(argv[0]).name
        try:
            with _open_input(stdin) as source:
                process = subprocess.Popen(
                    [find(argv[0]), *argv[1:]],
                    env=env,
                    cwd=cwd,
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    # Ctrl-C must reach only the tracker, and never interrupt a submission.
                    start_new_session=True,
                )
        except OSError as error:
            kind = TooLongError if error.errno == errno.E2BIG else NotStartedError
            raise kind(f"cannot run {program}: {describe(error)}") from error
        try:
            stdout, stderr = self._collect(process, program)
        except BaseException:
            kill_group(process)
            raise
        finally:
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()
        return result_of(program, process.returncode, stdout, stderr)

    def _collect(self, process: subprocess.Popen[bytes], program: str) -> list[bytearray]:
        """Read the command's output and error output until it exits, enforcing the limits."""
        deadline = time.monotonic() + self._timeout.total_seconds()
        pipes: list[IO[bytes]] = [pipe for pipe in (process.stdout, process.stderr) if pipe]
        outputs, pause = [bytearray() for _ in pipes], _FIRST_PAUSE_SECONDS
        with selectors.DefaultSelector() as selector:
            for pipe, output in zip(pipes, outputs, strict=True):
                selector.register(pipe, selectors.EVENT_READ, output)
            while True:
                exited = process.poll() is not None
                if selector.get_map():
                    ready = _read_ready_pipes(selector)
                else:
                    ready = False
                    if not exited:  # `Popen.wait` would sleep far longer than an exit takes.
                        time.sleep(pause := min(2 * pause, _POLL_SECONDS / 2))
                # A process that the command left behind may keep the pipes open, so do not wait
                # for them to close once the command has exited.
                if exited and not ready:
                    return outputs
                if sum(map(len, outputs)) > MAX_OUTPUT:
                    raise CommandError(f"{program} printed more than {MAX_OUTPUT >> 20} MB")
                if self._aborted.is_set():
                    raise CommandError(f"{program} was interrupted because the tracker stopped")
                if time.monotonic() > deadline:
                    limit = format_duration(self._timeout)
                    raise CommandError(f"{program} gave no answer within {limit}")


def result_of(
    program: str, status: int, stdout: bytes | bytearray, stderr: bytes | bytearray
) -> Result:
    """Return a command's result. Raise `CommandError` if it has printed too many lines."""
    if len(stdout) > _MAX_LINES and stdout.count(b"\n") > _MAX_LINES:
        raise CommandError(f"{program} printed more than {_MAX_LINES:,} lines")
    return Result(program, status, stdout, decode(stderr[:_KEPT_ERROR_BYTES]))


def detach(argv: Sequence[str], *, env: Mapping[str, str], output: int) -> int:
    """Start a process that outlives the tracker and its terminal, and return its process id.

    All that it prints goes to the descriptor `output`.
    """
    return os.posix_spawn(
        find(argv[0]),
        list(argv),
        env,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, output, 1),
            (os.POSIX_SPAWN_DUP2, 1, 2),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        ],
        setsid=True,
    )


def find(program: str) -> str:
    """Return a program's absolute path. Raise `NotStartedError` if there is no such executable."""
    path = shutil.which(os.path.expanduser(program))  # noqa: PTH111 (Path would drop a "./")
    if path is None:
        where = "is missing or not executable" if "/" in program else "is not on PATH"
        raise NotStartedError(f"{program} {where}")
    return str(Path(path).absolute())


def summarize(text: str) -> str:
    """Join the text's distinct lines into one line, and shorten that if it is long."""
    start = text[:_KEPT_ERROR_BYTES]
    lines = dict.fromkeys(line.strip() for line in start.splitlines() if line.strip())
    summary = "; ".join(lines)
    return summary if len(summary) <= _MAX_MESSAGE_LENGTH else summary[:_MAX_MESSAGE_LENGTH] + "..."


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """Kill a command's process group. One that hangs on a mount may not die, and is left behind."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_KILL_SECONDS)


@contextmanager
def _open_input(content: bytes | None) -> Iterator[IO[bytes] | int]:
    """Provide a command's standard input as an unnamed temporary file.

    Writing to a pipe instead would block if the command did not read it.
    """
    if content is None:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def _read_ready_pipes(selector: selectors.BaseSelector) -> bool:
    """Wait briefly for output and append it to its buffer. Return whether any pipe was ready."""
    ready = selector.select(_POLL_SECONDS)
    for key, _ in ready:
        if chunk := os.read(key.fd, 2**16):
            key.data.extend(chunk)
        else:
            selector.unregister(key.fileobj)
    return bool(ready)


def decode(output: bytes | bytearray) -> str:
    """Return a command's output as text that any database can store."""
    return output.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")
