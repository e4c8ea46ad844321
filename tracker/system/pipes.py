"""This module talks to a running program through pipes, without ever blocking on it."""

import os
import select
import subprocess
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from tracker.system.files import describe
from tracker.system.shell import CommandError, NotStartedError, find, kill_group

_BLOCK = 2**18
_POLL_MILLISECONDS = 100
_KEPT_ERROR_BYTES = 8 * 2**20


class EndedError(CommandError):
    """The program has exited, and all that it printed has been read."""


class SilentError(CommandError):
    """No byte has moved in either direction for the time that was allowed."""


class Pipes:
    """`Pipes` start a program, feed it its input, and gather what it prints.

    The caller takes what it has used out of `stdout` and `stderr`.
    """

    def __init__(
        self, argv: Sequence[str], *, env: Mapping[str, str], cwd: str | Path, aborted: Event
    ) -> None:
        self.program, self._aborted = Path(argv[0]).name, aborted
        try:
            self._process = process = subprocess.Popen(
                [find(argv[0]), *argv[1:]],
                env=env,
                cwd=cwd,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C must reach only the tracker.
            )
        except OSError as error:
            raise NotStartedError(f"cannot run {self.program}: {describe(error)}") from error
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._end = weakref.finalize(self, _end, process, os.getpid())
        self.stdout, self.stderr = bytearray(), bytearray()
        self._outputs = {process.stdout.fileno(): self.stdout, process.stderr.fileno(): self.stderr}
        self._stdin = process.stdin
        os.set_blocking(self._stdin.fileno(), False)
        self._blocks: Iterator[bytes] = iter(())
        self._unsent, self._is_last_input = memoryview(b""), False

    @property
    def status(self) -> int | None:
        """Return the program's exit status, or None while it runs."""
        return self._process.poll()

    def close(self) -> None:
        """End the program. This does not wait for the pipes, which other processes may hold."""
        self._end()

    def feed(self, blocks: Iterable[bytes], *, then_close: bool = False) -> None:
        """Name the next input. `exchange` takes each block only when there is room for it."""
        self._blocks, self._is_last_input = iter(blocks), then_close

    def exchange(self, seconds: float) -> None:
        """Wait until some input has been taken or some output has arrived.

        Raise `SilentError` after this many seconds, `EndedError` if nothing more can arrive, and
        `CommandError` if the tracker stops.
        """
        self._take_next_block()
        deadline = time.monotonic() + seconds
        while True:
            if self._aborted.is_set():
                raise CommandError(f"{self.program} was interrupted because the tracker stopped")
            has_exited = self.status is not None
            if self._move_bytes(0 if has_exited else _POLL_MILLISECONDS):
                return
            if has_exited:
                raise EndedError(f"{self.program} has ended")
            if time.monotonic() > deadline:
                raise SilentError(f"{self.program} gave no answer")

    def _take_next_block(self) -> None:
        if not (self._unsent or self._stdin.closed):
            self._unsent = memoryview(next(filter(None, self._blocks), b""))
            if not self._unsent and self._is_last_input:
                self._stdin.close()

    def _move_bytes(self, milliseconds: int) -> bool:
        """Wait for a pipe to be ready, use each that is, and return whether any was."""
        if not self._outputs:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(milliseconds / 1000)
            milliseconds = 0
        waiter = select.poll()
        for descriptor in self._outputs:
            waiter.register(descriptor, select.POLLIN)
        if self._unsent:
            waiter.register(self._stdin, select.POLLOUT)
        ready = waiter.poll(milliseconds)
        for descriptor, _ in ready:
            if descriptor not in self._outputs:
                self._write(descriptor)
            elif block := os.read(descriptor, _BLOCK):
                self._outputs[descriptor] += block
            else:
                del self._outputs[descriptor]
        del self.stderr[:-_KEPT_ERROR_BYTES]
        return bool(ready)

    def _write(self, descriptor: int) -> None:
        try:
            self._unsent = self._unsent[os.write(descriptor, self._unsent) :]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # The program's exit status will say whether that is a failure.
            self._unsent = memoryview(b"")
            self._stdin.close()


def _end(process: subprocess.Popen[bytes], parent: int) -> None:
    # The program is killed first, so that it cannot take the closed pipe for the end of its input.
    if os.getpid() == parent and process.poll() is None:
        kill_group(process)
    for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
        pipe.close()
