"""This module drives `on_host.sh`, which does a transfer's work on the cluster's host.

Each function makes one call, whatever the number of files, and streams the data through it. Each
raises `CommandError` if a later try may work.
"""

import hashlib
import io
import os
import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib import resources
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from tracker.core.transfers import stays_inside
from tracker.hosts.base import Host
from tracker.jobfiles.transfers.snapshots import store_of
from tracker.system.files import open_regular
from tracker.system.shell import CommandError

_SCRIPT = (resources.files("tracker.jobfiles.transfers") / "on_host.sh").read_text()
_BLOCK = 2**18
_DIGEST_LENGTH = 64

Count = Callable[[int], None]
"""This is told how many more bytes have been moved. It may raise to end the transfer."""


class Placement(NamedTuple):
    """An archive that the host has, and a directory to unpack it in."""

    digest: str
    directory: PurePath
    is_own: bool
    """The directory is the job's own, and so is made if it is missing."""
    shared: PurePath | None = None
    """If this is given, the archive is unpacked once below it, and the directory gets links."""


class RemoteFile(NamedTuple):
    directory: PurePath
    name: PurePath
    size: int
    modified: float
    mode: int

    @property
    def path(self) -> str:
        return str(self.directory / self.name)


class Matches(NamedTuple):
    """What one glob matches in one directory."""

    files: list[RemoteFile]
    unusable: list[str]
    """These names are not those of regular files that can be read."""


def arrived(host: Host, sizes: Mapping[str, int]) -> dict[str, int]:
    """Return how many bytes the host has of each of these archives that it does not have whole."""
    answers = _ask(host, "arrived", list(sizes.items()))
    return {digest: int(it) for digest, it in zip(sizes, answers, strict=True) if it != "all"}


def send(
    host: Host, archives: Mapping[str, Path], offsets: Mapping[str, int], count: Count
) -> None:
    """Send the archives with the digests in `offsets`, each from its offset on."""

    def blocks() -> Iterator[bytes]:
        for digest, offset in offsets.items():
            with open_regular(archives[digest]) as file:
                size = file.seek(0, io.SEEK_END)
                yield _encode(digest, file.seek(min(offset, size)), size)
                for block in iter(partial(file.read, _BLOCK), b""):
                    count(len(block))
                    yield block

    with closing(_run(host, "receive", store_of(host.state_dir), blocks())) as signs_of_life:
        for _ in signs_of_life:
            count(0)


def unpack(host: Host, placements: Sequence[Placement]) -> dict[Placement, str]:
    """Unpack the archives, in order. Return the error of each placement that has failed."""
    requests = [(p.digest, p.directory, "1" * p.is_own, p.shared or "") for p in placements]
    answers = zip(placements, _ask(host, "unpack", requests), strict=True)
    return {it: _describe(text) for it, text in answers if text != "done"}


def find(host: Host, globs: Sequence[tuple[PurePath, str]]) -> dict[tuple[PurePath, str], Matches]:
    """Return what each glob matches in its directory. No name leads out of that directory."""
    # Bash would take a backslash for an escape.
    requests = (_encode(directory, glob.replace("\\", r"[\\]")) for directory, glob in globs)
    fields = list(_fields(_run(host, "list", "", requests)))
    if fields.count("end") != len(globs):
        raise CommandError("the list of files to download is incomplete")
    rest = iter(fields)
    return {key: _parse(key[0], takewhile("end".__ne__, rest)) for key in globs}


def fetch(
    host: Host, paths: Sequence[str], *, may_change: bool
) -> Generator[tuple[str, Iterator[bytes]], None, None]:
    """Yield the path and the content of each of these files.

    No content may be used until the generator has ended, because the checksum comes last. A file
    that changes while it is read is an error, unless it `may_change`.
    """
    wanted = set(paths)
    with closing(_run(host, "send", "1" * may_change, map(_encode, paths))) as blocks:
        stream = _CheckedStream(blocks)
        with _reading_an_archive(), tarfile.open(None, "r|", stream, 2**16) as archive:
            for member in archive:
                if not (member.name in wanted and member.isfile()):
                    raise CommandError(f"{member.name!r} is not a file that was asked for")
                wanted.remove(member.name)
                yield member.name, _content_of(archive, member)
        stream.check()
    if wanted:
        raise CommandError(f"{min(wanted)!r} was not sent")


def _content_of(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    with _reading_an_archive():
        if file := archive.extractfile(member):
            yield from iter(partial(file.read, _BLOCK), b"")


@contextmanager
def _reading_an_archive() -> Iterator[None]:
    try:
        yield
    except tarfile.TarError as error:
        raise CommandError(f"the download is damaged: {error}") from None


class _CheckedStream(io.RawIOBase):
    """The bytes of a stream that ends with the digest of all that came before."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._pending, self._hash = blocks, bytearray(), hashlib.sha256()

    def readinto(self, buffer: Any) -> int:
        while len(self._pending) <= _DIGEST_LENGTH:
            if (block := next(self._blocks, None)) is None:
                return 0
            self._pending += block
        size = min(len(buffer), len(self._pending) - _DIGEST_LENGTH)
        buffer[:size] = data = self._pending[:size]
        del self._pending[:size]
        self._hash.update(data)
        return size

    def check(self) -> None:
        """Read to the end, and raise `CommandError` unless the digest is right."""
        while self.read(_BLOCK):
            pass
        if self._pending != self._hash.hexdigest().encode():
            raise CommandError("the download has a wrong checksum")


def _describe(failure: str) -> str:
    """Return the first error of a placement. tar does not name the cause of a short write."""
    error = failure.removeprefix("failed ").partition("\n")[0]
    return f"{error}; the disk or your quota may be full" if "Wrote only" in error else error


def _parse(directory: PurePath, fields: Iterable[str]) -> Matches:
    matches = Matches([], [])
    for field in fields:
        kind, _, name = field.partition(" ")
        if kind == "file":
            size, modified, mode, name = name.split(" ", 3)
            file = RemoteFile(directory, PurePath(name), int(size), float(modified), int(mode, 8))
            if stays_inside(name) and file.name.parts:
                matches.files.append(file)
                continue
        matches.unusable.append(name.removeprefix("./"))
    return matches


def _ask(host: Host, function: str, requests: Sequence[Sequence[object]]) -> list[str]:
    """Call a function that works on the host's archives, and return its answer to each request."""
    stdin = (_encode(*request) for request in requests)
    answers = list(_fields(_run(host, function, store_of(host.state_dir), stdin)))
    if len(answers) != len(requests):
        raise CommandError("the host's answer about the uploads is incomplete")
    return answers


def _run(
    host: Host, function: str, argument: object, stdin: Iterable[bytes]
) -> Generator[bytes, None, None]:
    return host.stream(["bash", "-pc", _SCRIPT, "tracker", function, str(argument)], stdin=stdin)


def _encode(*fields: object) -> bytes:
    return b"".join(os.fsencode(str(field)) + b"\0" for field in fields)


def _fields(blocks: Iterable[bytes]) -> Iterator[str]:
    """Yield the fields of an answer, without the empty ones, which are only signs of life."""
    rest = b""
    for block in blocks:
        *whole, rest = (rest + block).split(b"\0")
        yield from map(os.fsdecode, filter(None, whole))
