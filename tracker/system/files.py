"""This module writes private files atomically, and reads the text files that users supply."""

import codecs
import errno
import os
import stat
import tempfile
from pathlib import Path
from typing import BinaryIO, Literal


def make_private_directory(path: Path) -> None:
    """Create a directory, and any missing parents, with access for the owner only."""
    if not path.parent.exists():
        make_private_directory(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def open_regular(path: Path, mode: Literal["rb", "ab"] = "rb") -> BinaryIO:
    """Open a file. Raise `OSError` for a pipe or a device, on which `open` could wait for ever."""
    file = open(path, mode, opener=_open_without_waiting)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return file


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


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


def read_at_most(path: Path, size: int) -> bytes:
    """Return a file's content. Raise `OSError`, without reading on, if it exceeds `size` bytes."""
    with path.open("rb") as file:
        if len(content := file.read(size + 1)) > size:
            raise OSError(errno.EFBIG, f"it is larger than {size >> 10:,} KB", str(path))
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
