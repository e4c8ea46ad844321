"""A session is one run of `server.sh` on the remote host, which answers requests in turn.

The user's own shell and its start-up files come first. They may be csh or fish, and may print or
read anything. So the command that they are given is the same in every shell, all else travels on
stdin once that command has announced itself, and only what lies between markers is believed.
"""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from importlib import resources
from typing import NamedTuple

from tracker.hosts.ssh.settings import SshSettings
from tracker.system.pipes import Pipes, SilentError
from tracker.system.shell import MAX_OUTPUT, CommandError

_SERVER = (resources.files("tracker.hosts.ssh") / "server.sh").read_bytes()
"""This is read at once, so that a running daemon keeps its own when the package is upgraded."""
_LOADER = 'read -rd "" tracker_program && eval "$tracker_program"'
_READY = "tracker-ssh-is-ready"
_BLANK_LINE_SECONDS = 0.1
_LONGEST_DELAY = 15
"""A request that takes more seconds than this to arrive is not run."""
_SLOWEST_BYTES_PER_SECOND = 10_000
_REMOTE_PATIENCE = 600
"""The server ends once it has heard nothing for this much longer than the tracker would wait."""


class Reply(NamedTuple):
    """A `Reply` is what a request printed up to one call of `tracker_end`."""

    tag: str
    status: int
    stdout: bytes
    stderr: bytes

    def fields(self) -> list[str]:
        """Return the texts between NULs. Raise `ValueError` if anything is around them."""
        before, *fields, after = os.fsdecode(self.stdout).split("\0")
        if before or after:
            raise ValueError(before or after)
        return fields


class SlowError(CommandError):
    """A request has begun, but its next reply has not come in time."""


def quote(text: str | bytes | os.PathLike[str]) -> bytes:
    """Return a word that bash reads as exactly this text, which must not hold a NUL."""
    if b"\0" in (data := os.fsencode(text)):
        raise ValueError("embedded null byte")
    return b"'" + data.replace(b"'", b"'\\''") + b"'"


def line(function: str, *arguments: str | bytes | os.PathLike[str]) -> bytes:
    """Return the line of a request that calls a function."""
    return b" ".join([function.encode(), *map(quote, arguments)]) + b"\n"


def end(tag: object) -> bytes:
    """Return the line of a request that closes a reply."""
    return f"tracker_end {tag}\n".encode()


def remote_command(settings: SshSettings) -> str:
    """Return the command for the user's own shell. It has nothing that any shell would expand."""
    flag = "--login" if settings.login_shell else "--norc"
    return f"exec bash {flag} -c 'echo {_READY}; {_LOADER}'"


class Session:
    """A `Session` serves one thread at a time. After any error but `SlowError` it must be closed.

    The errors are those of `Pipes.exchange`.
    """

    def __init__(self, pipes: Pipes, seconds: float) -> None:
        """`seconds` is how long the connection may be silent while an answer is due."""
        self.pipes, self._seconds = pipes, seconds
        self.environment: dict[str, str] = {}
        """The login has these variables, once it has run the set-up line."""
        self._marker = b""
        self._started_at: float | None = None
        """The server's clock was at zero when `time.monotonic` had this value."""

    def wait_until_ready(self) -> None:
        """Wait for the start-up files to end. If one reads from stdin, it gets a blank line."""
        deadline = time.monotonic() + self._seconds
        while _READY.encode() not in self.pipes.stdout:
            if time.monotonic() > deadline:
                raise SilentError("the shell gave no answer")
            del self.pipes.stdout[: -len(_READY)]
            try:
                self.pipes.exchange(_BLANK_LINE_SECONDS / 2)
            except SilentError:
                self.pipes.feed([b"\n"])

    def start(self, setup: str) -> list[str]:
        """Run the set-up line, start the server, and return the fields of `tracker_facts`.

        The server gets a new bash, which no function, alias, trap or option of the user's affects.
        """
        failure = '{ echo "the set-up line has failed with status $?" >&2; exit 1; }'
        program = b"eval %s </dev/null || %s\n" % (quote(setup), failure.encode())
        program += b'exec "$BASH" --norc -p -c %s tracker-ssh' % quote(_LOADER)
        request = line("tracker_facts") + end("facts") + line("tracker_environment") + end("env")
        self._send(request + end("done"), before=program + b"\0" + _SERVER + b"\0")
        facts, environment = self._replies(self._seconds)
        if facts.status:
            raise CommandError("it lacks GNU's coreutils")
        *fields, seconds = facts.fields()
        self._started_at = time.monotonic() - int(seconds)
        self.environment = dict(pair.partition("=")[::2] for pair in environment.fields())
        return fields

    def ask(self, script: bytes, seconds: float, *, in_total: bool = False) -> Iterator[Reply]:
        """Run a script, and yield its replies as they come.

        Raise `SlowError` once it has been silent for this many seconds, or with `in_total`, once a
        single reply has taken that long. The script then runs on until the next request.
        """
        self._send(script + end("done"), seconds=seconds)
        return self._replies(seconds, in_total=in_total)

    def interrupt(self) -> bool:
        """End the script that was too slow, and return whether it gave another reply after all."""
        marker = self._marker
        has_replied = marker in self._send(end("done")).stdout
        list(self._replies(self._seconds))
        return has_replied

    def stream(self, script: bytes, stdin: Iterable[bytes]) -> Generator[bytes, None, Reply]:
        """Run a script that reads `stdin`, and yield its output. That ends the session."""
        self._send(script + end("done"), mode="stream")
        self.pipes.feed(stdin, then_close=True)
        output = self.pipes.stdout
        while (length := output.find(self._marker)) < 0:
            if (length := self._length_without_marker(output)) > 0:
                yield bytes(output[:length])
                del output[:length]
            self.pipes.exchange(self._seconds)
        reply = self._next_reply(self._seconds)
        if reply.stdout:
            yield reply.stdout
        return reply

    def _length_without_marker(self, output: bytearray) -> int:
        """Return how much of the output is certainly not the beginning of the marker."""
        size = len(output)
        starts = range(max(size - len(self._marker), 0), size)
        return next((start for start in starts if self._marker.startswith(output[start:])), size)

    def _send(
        self, script: bytes, *, mode: str = "answer", seconds: float = 0, before: bytes = b""
    ) -> Reply:
        """Send a request, wait until it has begun, and return whatever was printed before that."""
        self._marker = b"\x1c" + os.urandom(8).hex().encode()
        script = end("begun") + script
        latest = 2**31
        if self._started_at is not None:
            delay = min(self._seconds, _LONGEST_DELAY) + len(script) / _SLOWEST_BYTES_PER_SECOND
            latest = int(time.monotonic() - self._started_at + delay) + 1
        patience = int(max(seconds, self._seconds)) + _REMOTE_PATIENCE
        header = b"%d %d %s %s %d\n" % (len(script), latest, self._marker, mode.encode(), patience)
        self.pipes.feed([before + header + script])
        return self._next_reply(self._seconds)

    def _replies(self, seconds: float, *, in_total: bool = False) -> Iterator[Reply]:
        with suppress(SilentError):
            while (reply := self._next_reply(seconds, in_total=in_total)).tag != "done":
                yield reply
            return
        raise SlowError

    def _next_reply(self, seconds: float, *, in_total: bool = False) -> Reply:
        output, errors, marker = self.pipes.stdout, self.pipes.stderr, self._marker
        deadline, searched = time.monotonic() + seconds, 0
        while True:
            length = output.find(marker, searched)
            line_end = output.find(b"\n", length) if length >= 0 else -1
            if line_end >= 0 and (error_length := errors.find(marker)) >= 0:
                break
            searched = length if length >= 0 else max(len(output) - len(marker), 0)
            if len(output) > MAX_OUTPUT:
                raise CommandError(f"the answer is longer than {MAX_OUTPUT >> 20} MB")
            if in_total and (seconds := deadline - time.monotonic()) < 0:
                raise SilentError
            self.pipes.exchange(seconds)
        _, status, tag = output[length:line_end].decode().split(" ")
        reply = Reply(tag, int(status), bytes(output[:length]), bytes(errors[:error_length]))
        del output[: line_end + 1], errors[: error_length + len(marker)]
        return reply
