"""This module keeps a slow reader of the output from holding a command up.

A command that prints while it has a transaction or a lease would otherwise keep it for as long as
a person looks at `less`. What the reader has not taken yet waits in a temporary file.
"""

import io
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any, TextIO

from tracker.core.errors import TrackerError

_CHUNK_BYTES = 2**16


@contextmanager
def spooled_output() -> Iterator[None]:
    """Make printing never wait during the block, and then wait until the reader has everything.

    Enter this before the transaction, so that the transaction ends first.
    """
    with (
        _spooled(sys.stdout) as stdout,
        _spooled(sys.stderr) as stderr,
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        yield


@contextmanager
def _spooled(real: TextIO) -> Iterator[TextIO]:
    if not isinstance(real, io.TextIOWrapper) or not _may_block(real):
        yield real
        return
    real.flush()
    with tempfile.TemporaryFile() as file:
        spool = _Spool(file, real.fileno())
        buffered = io.BufferedWriter(spool, _CHUNK_BYTES)
        try:
            with io.TextIOWrapper(
                buffered, real.encoding, real.errors, line_buffering=real.line_buffering
            ) as text:
                yield text
        except Exception:
            spool.drain()  # What was printed before an error is still delivered.
            raise
        else:
            spool.drain()
        finally:
            spool.abandon()


def _may_block(stream: IO[str]) -> bool:
    try:
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


class _Spool(io.RawIOBase):
    """A spool appends what it is given to a file, from which a thread copies it to the reader."""

    def __init__(self, file: IO[bytes], destination: int) -> None:
        self._file, self._destination = file.fileno(), destination
        self._written = self._delivered = 0
        self._is_abandoned = False
        self._error: OSError | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._deliver, daemon=True).start()

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return os.isatty(self._destination)

    def fileno(self) -> int:
        return self._destination

    def write(self, data: Any) -> int:
        with self._changed:
            if self._error:
                raise self._error
            if self._delivered == self._written:  # The file's space can be used again.
                self._delivered = self._written = 0
            try:
                size = os.pwrite(self._file, data, self._written)
            except OSError as error:
                raise TrackerError(
                    f"cannot keep the unread output in {tempfile.gettempdir()}: {error.strerror}; "
                    "set TMPDIR, or send the output to a file"
                ) from None
            self._written += size
            self._changed.notify_all()
        return size

    def drain(self) -> None:
        """Wait until everything has been delivered. Raise `OSError` if the reader has gone."""
        with self._changed:
            self._changed.wait_for(lambda: self._error or self._delivered == self._written)
            if self._error:
                raise self._error

    def abandon(self) -> None:
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()

    def _deliver(self) -> None:
        try:
            while chunk := self._next_chunk():
                size = os.write(self._destination, chunk)
                with self._changed:
                    self._delivered += size
                    self._changed.notify_all()
        except OSError as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _next_chunk(self) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: self._is_abandoned or self._delivered < self._written)
            size = 0 if self._is_abandoned else min(self._written - self._delivered, _CHUNK_BYTES)
            return os.pread(self._file, size, self._delivered) if size else b""
