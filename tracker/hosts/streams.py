"""Reads files of any size from a host, a block at a time."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple

from tracker.core.chunks import chunks
from tracker.hosts.base import Host
from tracker.hosts.operations import Content, Outcomes, Read

_BLOCK = 2**17
_FILES_AT_ONCE = 64


class OpenFile(NamedTuple):
    """A file on a host. Reading its stream can raise `OSError`."""

    stream: BinaryIO
    modified: float
    owner: str


def open_each(host: Host, paths: Iterable[str]) -> Iterator[tuple[str, Callable[[], OpenFile]]]:
    """Yield each path with a function that returns its file, or raises its `OSError`.

    The first blocks are fetched in batches, so small files cost no call of their own.
    """
    for batch in chunks(list(paths), _FILES_AT_ONCE):
        reads = {path: Read(PurePath(path), _BLOCK) for path in batch}
        outcomes = host.perform(reads.values())
        for path in batch:
            yield path, partial(_open, host, reads[path], outcomes)


def _open(host: Host, read: Read, outcomes: Outcomes) -> OpenFile:
    first = outcomes[read]
    stream = io.BufferedReader(_Blocks(host, read.path, first), _BLOCK)
    return OpenFile(stream, first.modified, first.owner)


class _Blocks(io.RawIOBase):
    """The bytes of a file, up to the size that it had when its first block was read."""

    def __init__(self, host: Host, path: PurePath, first: Content) -> None:
        self._host, self._path, self._first = host, path, first
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._first.size}
        self._offset = origins[whence] + offset
        return self._offset

    def readinto(self, buffer: Any) -> int:
        data = self._first.data[self._offset : self._offset + len(buffer)]
        if not data and self._offset < self._first.size:
            data = self._host.do(Read(self._path, len(buffer), self._offset)).data
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)
