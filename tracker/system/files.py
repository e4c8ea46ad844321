"""This module writes private files atomically, and reads the text files that users supply."""

import codecs
import errno
import os
import select
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO, Literal

_WRITER_MILLISECONDS = 2000


def make_private_directory(path: Path) -> None:
    """Create a directory, and any missing parents, with access for the owner only."""
    if not path.parent.exists():
        make_private_directory(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def open_regular(path: Path, mode: Literal["rb", "ab"] = "rb") -> BinaryIO:
    """Open a file. Raise `OSError` for a pipe or a device, on which `open` could wait for ever."""
    file = open(path, mode, opener=open_without_waiting)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return file


def read_regular(path: Path) -> bytes:
    """Return the whole of a file that the tracker has written. It fails as `open_regular` does."""
    with open_regular(path) as file:
        return file.read()


def open_without_waiting(path: str | Path, flags: int, mode: int = 0o666) -> int:
    """Return a new descriptor. Opening a pipe that has no reader for writing raises `OSError`."""
    try:
        descriptor = os.open(path, flags | os.O_NONBLOCK, mode)
    except OSError as error:
        if error.errno == errno.ENXIO and Path(path).is_fifo():
            raise OSError(errno.ENXIO, "it is a pipe that nothing reads", str(path)) from None
        raise
    os.set_blocking(descriptor, True)
    return descriptor


def write_private(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Replace a file atomically with one that only its owner can read.

    With `durable`, flush the content to disk first. Use that when a database row will refer to the
    file, since the row survives a power cut.
    """
    make_private_directory(path.parent)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def read_file_or_pipe(path: Path, size: int) -> bytes:
    """Return the content of a file, or of a pipe such as `<(command)`.

    Raise `OSError` if it exceeds `size` bytes, or if no program opens the pipe for writing.
    """
    with open(path, "rb", opener=open_without_waiting) as file:
        waiter = select.poll()
        waiter.register(file, select.POLLIN)
        has_answered = waiter.poll(_WRITER_MILLISECONDS)
        content = file.read(size + 1)  # This waits only if the pipe has a writer.
    if not (has_answered or content):
        raise OSError(errno.ENXIO, "it is a pipe that nothing writes to", str(path))
    return refuse_larger(content, size, path)


def refuse_larger(content: bytes, size: int, path: Path) -> bytes:
    """Return what was read from the start of a file. Raise `OSError` if it exceeds `size` bytes."""
    if len(content) > size:
        limit = f"{size >> 20} MB" if size >= 2**20 else f"{size >> 10} KB"
        raise OSError(errno.EFBIG, f"it is larger than {limit}", str(path))
    return content


def describe(error: OSError) -> str:
    """Return the error as a message for users: the file's name, if it has one, and the reason."""
    text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
    return text.encode(errors="replace").decode()  # A path need not be UTF-8.


def decode_text(content: bytes, *, errors: str = "strict") -> str:
    """Decode text that an editor on any system saved, and convert its line ends to newlines.

    The text may be UTF-8, with or without a byte order mark, or UTF-16 with one.
    """
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16") if is_utf16 else content.decode("utf-8-sig", errors)
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def encode_text(text: str) -> bytes:
    """Encode text as UTF-8, restoring any invalid bytes that were decoded to surrogates."""
    return text.encode(errors="surrogateescape")
