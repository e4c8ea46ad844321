"""The one place that runs commands: never through a shell, and never without limits."""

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
from pathlib import Path
from typing import IO

from tracker.core.units import format_duration
from tracker.system.abortable import Abortable
from tracker.system.files import describe

MAX_OUTPUT = 256 * 2**20
_MAX_MESSAGE_LENGTH = 2000
_POLL_SECONDS = 0.1


class CommandError(Exception):
    """The command was cut short. It may have had its effect."""


class NotStartedError(CommandError):
    """The command could not be started, so it has had no effect."""


class TooLongError(NotStartedError):
    """The arguments and the environment are more than the system takes."""


@dataclass(frozen=True, slots=True)
class Result:
    program: str
    status: int
    stdout: str
    stderr: str

    @property
    def complaint(self) -> str:
        """What it said was wrong, on one line."""
        message = summarize(self.stderr) or summarize(self.stdout)
        return message or f"{self.program} exited with status {self.status} and said nothing"


class Shell(Abortable):
    def __init__(self, timeout: timedelta) -> None:
        super().__init__()
        self._timeout = timeout

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | None = None,
        stdin: bytes | None = None,
    ) -> Result:
        """The program is looked up on our own PATH, whatever `env` has."""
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
                    start_new_session=True,  # So that Ctrl-C reaches us, and not a submission.
                )
        except OSError as error:
            kind = TooLongError if error.errno == errno.E2BIG else NotStartedError
            raise kind(f"cannot run {program}: {describe(error)}") from error
        with process:
            try:
                stdout, stderr = self._collect(process, program)
            except BaseException:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        return Result(program, process.returncode, _decode(stdout), _decode(stderr))

    def _collect(self, process: subprocess.Popen[bytes], program: str) -> list[bytearray]:
        deadline = time.monotonic() + self._timeout.total_seconds()
        pipes: list[IO[bytes]] = [pipe for pipe in (process.stdout, process.stderr) if pipe]
        outputs = [bytearray() for _ in pipes]
        with selectors.DefaultSelector() as selector:
            for pipe, output in zip(pipes, outputs, strict=True):
                selector.register(pipe, selectors.EVENT_READ, output)
            while True:
                exited = process.poll() is not None
                if selector.get_map():
                    ready = _read_ready_pipes(selector)
                else:
                    ready = False
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
                # A process that it left behind may keep the pipes open, so silence ends it too.
                if exited and not ready:
                    return outputs
                if sum(map(len, outputs)) > MAX_OUTPUT:
                    raise CommandError(f"{program} printed more than {MAX_OUTPUT >> 20} MB")
                if self._aborted.is_set():
                    raise CommandError(f"{program} was interrupted because the tracker stopped")
                if time.monotonic() > deadline:
                    limit = format_duration(self._timeout)
                    raise CommandError(f"{program} gave no answer within {limit}")


def detach(argv: Sequence[str], *, env: Mapping[str, str], log: Path) -> int:
    """Starts a process that outlives us and our terminal, and returns its id."""
    return os.posix_spawn(
        find(argv[0]),
        list(argv),
        env,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ],
        setsid=True,
    )


def find(program: str) -> str:
    path = shutil.which(os.path.expanduser(program))  # noqa: PTH111 (Path would drop a "./")
    if path is None:
        where = "is missing or not executable" if "/" in program else "is not on PATH"
        raise NotStartedError(f"{program} {where}")
    return str(Path(path).absolute())


def summarize(text: str) -> str:
    lines = dict.fromkeys(line.strip() for line in text.splitlines() if line.strip())
    summary = "; ".join(lines)
    return summary if len(summary) <= _MAX_MESSAGE_LENGTH else summary[:_MAX_MESSAGE_LENGTH] + "..."


@contextmanager
def _open_input(content: bytes | None) -> Iterator[IO[bytes] | int]:
    """A file with no name, since a pipe would block us on a command that does not read it."""
    if content is None:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def _read_ready_pipes(selector: selectors.BaseSelector) -> bool:
    ready = selector.select(_POLL_SECONDS)
    for key, _ in ready:
        if chunk := os.read(key.fd, 2**16):
            key.data.extend(chunk)
        else:
            selector.unregister(key.fileobj)
    return bool(ready)


def _decode(output: bytearray) -> str:
    return output.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")
