"""A log and its rotated files, in order, each known by its first event."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.htcondor import events
from tracker.schedulers.htcondor.events import Stretch

_SAMPLE_BYTES = 2**16
_LONGER_THAN_AN_EVENT = 1000


class _UnknownFormatError(QueryFailedError):
    """The file is in no form that we read."""


@dataclass(frozen=True, slots=True)
class LogFile:
    path: Path
    file: IO[bytes]
    inode: int
    size: int
    written: datetime
    first: Stretch
    """What follows the header. That is rewritten in a rotation, and inodes are reused."""
    digest: str

    def after(self, offset: int) -> Iterator[Stretch]:
        """Offsets count from the first event."""
        return events.stretches(self.file, self.first.start + offset)

    def offset_of_the_end(self) -> int:
        near = max(self.size - _SAMPLE_BYTES - self.first.start, 0)
        return max((stretch.end - self.first.start for stretch in self.after(near)), default=near)


@contextmanager
def opened(path: Path) -> Iterator[list[LogFile]]:
    """Oldest first, without those that have no event yet. Raises `OSError`."""
    with ExitStack() as stack:
        # Files move the way that we go, so in a rotation we may meet one twice, but miss none.
        found = [_identify(path, stack.enter_context(path.open("rb")))]
        for rotated in _rotated_paths(path):
            with suppress(FileNotFoundError, _UnknownFormatError):
                found.append(_identify(rotated, stack.enter_context(rotated.open("rb"))))
        yield list({file.inode: file for file in found if file}.values())[::-1]


def _rotated_paths(path: Path) -> list[Path]:
    """Newest first. A pool that has changed how many it keeps has both kinds."""
    name = re.compile(rf"{re.escape(path.name)}\.(\d+)", re.ASCII)
    numbers = sorted(
        int(m[1]) for other in path.parent.iterdir() if (m := name.fullmatch(other.name))
    )
    numbered = [path.with_name(f"{path.name}.{number}") for number in numbers]
    old = path.with_name(f"{path.name}.old")
    with suppress(FileNotFoundError):
        if numbered and old.stat().st_mtime < numbered[0].stat().st_mtime:
            return [*numbered, old]
    return [old, *numbered]


def _identify(path: Path, file: IO[bytes]) -> LogFile | None:
    status = os.fstat(file.fileno())
    start = file.read(_SAMPLE_BYTES)
    if start.startswith((b"<c>", b"<?xml")):
        raise _UnknownFormatError(
            f"{path} is XML; set EVENT_LOG_FORMAT_OPTIONS = JSON in its place"
        )
    if len(start) > _LONGER_THAN_AN_EVENT and not re.search(
        rb'\n\.\.\.\r?\n|"EventTime"|\0', start
    ):
        raise _UnknownFormatError(f"{path} is not an event log; see `condor_config_val EVENT_LOG`")
    for stretch in events.stretches(file, 0):
        if not (stretch.event and stretch.event.number == events.HEADER):
            file.seek(stretch.start)
            digest = hashlib.sha256(file.read(stretch.end - stretch.start)).hexdigest()[:32]
            written = datetime.fromtimestamp(status.st_mtime, UTC)
            return LogFile(path, file, status.st_ino, status.st_size, written, stretch, digest)
    return None
