"""Writing files that are private and never seen half-written, and reading users' own."""

import codecs
import errno
import os
import tempfile
from pathlib import Path


def make_private_directory(path: Path) -> None:
    """Any parents that are missing are made private too."""
    if not path.parent.exists():
        make_private_directory(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def write_private(path: Path, content: bytes, *, durable: bool = False) -> None:
    """With `durable`, the file also survives a power cut, as a row that names it would."""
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
    """Raises `OSError` for a larger file, without reading the rest."""
    with path.open("rb") as file:
        if len(content := file.read(size + 1)) > size:
            raise OSError(errno.EFBIG, f"it is larger than {size >> 10:,} KB", str(path))
    return content


def describe(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)


def decode_text(content: bytes, *, errors: str = "strict") -> str:
    """Text as editors on any system save it: with or without a BOM, and with any line ends."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16") if is_utf16 else content.decode("utf-8-sig", errors)
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def encode_text(text: str) -> bytes:
    """Bytes that were not UTF-8 when they were read come out as they were."""
    return text.encode(errors="surrogateescape")
