"""Runs `file_program.py` in child processes, and abandons one that does not answer in time.

A thread that waits for a hung mount can be neither stopped nor left behind, but a process can. The
processes are shared by all of the program's hosts, and each serves one thread at a time.
"""

import errno
import marshal
import os
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import Any

from tracker.core.chunks import chunks
from tracker.core.units import format_duration
from tracker.system.files import describe, refuse_larger
from tracker.system.shell import CommandError

Call = tuple[str, str, *tuple[object, ...]]
"""The name of a function in `file_program.py`, a path, and the other arguments."""
Outcome = tuple[bool, Any]

FILE_TIMEOUT = timedelta(seconds=10)

_PROGRAM = Path(__file__).with_name("file_program.py").read_text()
"""The text is read at once, so that a running daemon keeps its own when the package is upgraded."""
_LOADER = "import marshal, sys; exec(marshal.load(sys.stdin.buffer))"
_CALLS_AT_ONCE = 32
_POLL_SECONDS = 0.1
_START_SECONDS = 60
IMPATIENT_SECONDS = 60
IMPATIENCE = 10
"""For `IMPATIENT_SECONDS` after a time-out, the deadline is this many times shorter.

A hung mount has many paths. Waiting in full for each would leave no time for the jobs elsewhere.
"""


class FileProcesses:
    """The idle processes, and those that were killed but cannot die until their calls return."""

    def __init__(self) -> None:
        self._idle: list[_Process] = []
        self._dying: dict[_Process, Collection[str]] = {}
        self._impatient_until = 0.0

    def call(self, calls: Sequence[Call], timeout: timedelta, aborted: Event) -> list[Outcome]:
        """Make the calls, and return their outcomes in order.

        Raise `CommandError` if no process can be run, or if `aborted` is set meanwhile.
        """
        batches = chunks(calls, _CALLS_AT_ONCE)
        return [outcome for batch in batches for outcome in self._call(batch, timeout, aborted)]

    def start_one(self) -> None:
        """Let a process start while the caller goes on, so that the first call need not wait."""
        with suppress(OSError):  # That call will try again, and report it.
            self._idle.append(self._take())

    def forget(self) -> None:
        """Leave the processes to the parent. A forked child must start its own."""
        self._idle, self._dying = [], {}

    def _call(self, calls: Sequence[Call], timeout: timedelta, aborted: Event) -> list[Outcome]:
        blocked = self._blocked_paths()
        wanted = [call for call in calls if call[1] not in blocked]
        is_impatient = time.monotonic() < self._impatient_until
        seconds = timeout.total_seconds() / (IMPATIENCE if is_impatient else 1)
        answers = self._ask(wanted, seconds, aborted) if wanted else {}
        if len(answers) < len(wanted) and not is_impatient:
            self._impatient_until = time.monotonic() + IMPATIENT_SECONDS
        silence = f"the file system gave no answer within {format_duration(timeout)}"
        return [answers.get(call) or (False, (errno.ETIMEDOUT, silence, call[1])) for call in calls]

    def _ask(self, calls: Sequence[Call], seconds: float, aborted: Event) -> dict[Call, Outcome]:
        """Return the outcomes that arrive in time. The process is used again only if all did."""
        answers: dict[Call, Outcome] = {}
        process = None
        try:
            (taken := self._take()).wait_until_started(aborted)
            process = taken
            for index, outcome in process.ask(calls, seconds, aborted):
                answers[calls[index]] = outcome
        except OSError as error:
            raise CommandError(f"cannot run the file process: {describe(error)}") from error
        finally:
            unanswered = {call[1] for call in calls if call not in answers}
            if process and unanswered:
                process.kill()
                self._dying[process] = unanswered
            elif process:
                self._idle.append(process)
        return answers

    def _take(self) -> "_Process":
        with suppress(IndexError):
            while (process := self._idle.pop()).has_exited:
                pass
            return process
        return _Process()

    def _blocked_paths(self) -> set[str]:
        """Return the paths on which a killed process still hangs. Another would only hang too."""
        blocked: set[str] = set()
        for process, paths in self._dying.copy().items():
            if process.has_exited:
                self._dying.pop(process, None)
            else:
                blocked.update(paths)
        return blocked


class _Process:
    """One running `file_program.py`."""

    def __init__(self) -> None:
        self._has_started = False
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LOADER, "tracker-files"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,  # Ctrl-C must reach only the tracker.
            )
        self._end = weakref.finalize(self, _end, self._child, self._socket, os.getpid())
        self._socket.sendall(marshal.dumps(_PROGRAM))

    def wait_until_started(self, aborted: Event) -> None:
        """Keep a slow start from counting against the first path that is asked about."""
        if not (self._has_started or list(self.ask([("status_of", "/")], _START_SECONDS, aborted))):
            raise TimeoutError(errno.ETIMEDOUT, "it did not start in time")
        self._has_started = True

    @property
    def has_exited(self) -> bool:
        return self._child.poll() is not None

    def ask(
        self, calls: Sequence[Call], seconds: float, aborted: Event
    ) -> Iterator[tuple[int, Outcome]]:
        """Send a request, and yield each reply that arrives in time, with the index of its call."""
        deadline, received, awaited = time.monotonic() + seconds, bytearray(), len(calls)
        self._socket.settimeout(_START_SECONDS)
        self._socket.sendall(marshal.dumps(list(calls)))
        self._socket.settimeout(_POLL_SECONDS)
        while awaited:
            try:
                block = self._socket.recv(2**16)
            except TimeoutError:
                if aborted.is_set():
                    raise CommandError("it was interrupted because the tracker stopped") from None
                if time.monotonic() > deadline:
                    return
                continue
            if not block:
                raise ConnectionError(errno.EPIPE, "it has died")
            received += block
            while len(received) >= (end := 8 + int.from_bytes(received[:8])):
                yield marshal.loads(received[8:end])
                del received[:end]
                awaited -= 1

    def kill(self) -> None:
        self._end()


def _end(child: subprocess.Popen[bytes], connection: socket.socket, parent: int) -> None:
    connection.close()
    if os.getpid() == parent:
        child.kill()
    with suppress(subprocess.TimeoutExpired):
        child.wait(_POLL_SECONDS)


PROCESSES = FileProcesses()
os.register_at_fork(after_in_child=PROCESSES.forget)


def read_at_most(path: Path, size: int) -> bytes:
    """Return the content of a file on this machine that the settings name, such as a secret's.

    Raise `OSError` if it is not a regular file, gives no answer in time, or exceeds `size` bytes.
    """
    return refuse_larger(_call_alone("read", path, size + 1)[0], size, path)


def require_answer(path: Path) -> None:
    """Raise `TimeoutError` if the path is on a mount that hangs.

    Call this before using the path directly. Any other error is left for that use to find.
    """
    try:
        _call_alone("status_of", path)
    except TimeoutError:
        raise
    except OSError:
        pass


def _call_alone(name: str, path: Path, *arguments: object) -> Any:
    call: Call = (name, str(path.absolute()), *arguments)
    try:
        ((has_succeeded, value),) = PROCESSES.call([call], FILE_TIMEOUT, Event())
    except CommandError as error:
        raise OSError(errno.EIO, str(error), str(path)) from error
    if not has_succeeded:
        raise OSError(*value)
    return value
