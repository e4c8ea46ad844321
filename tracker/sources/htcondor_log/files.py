"""This module opens a log and its rotated files in order, each identified by its first event."""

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
from tracker.system.file_processes import require_answer
from tracker.system.files import open_regular

_SAMPLE_BYTES = 2**16
_LONGER_THAN_AN_EVENT = 1000


class _UnknownFormatError(QueryFailedError):
    """The file is not in a format that the tracker can read."""


@dataclass(frozen=True, slots=True)
class LogFile:
    """A log file is one open file of the event log, either the current one or a rotated one."""

    path: Path
    file: IO[bytes]
    inode: int
    size: int
    written: datetime
    first: Stretch
    """This is the first event after the header, and its digest identifies the file.

    The header and the inode cannot do that: a rotation rewrites the header, and inodes are reused.
    """
    digest: str

    def after(self, offset: int) -> Iterator[Stretch]:
        """Yield the events and damaged stretches from an offset, counted from the first event."""
        return events.stretches(self.file, self.first.start + offset)

    def offset_of_the_end(self) -> int:
        """Return the offset just after the last complete event."""
        near = max(self.size - _SAMPLE_BYTES - self.first.start, 0)
        return max((stretch.end - self.first.start for stretch in self.after(near)), default=near)


@contextmanager
def opened(path: Path) -> Iterator[list[LogFile]]:
    """Open the log's files and yield them, oldest first, or raise `OSError`.

    A file that has no event yet is left out.
    """
    require_answer(path)
    with ExitStack() as stack:
        # Open the files from newest to oldest, the direction in which a rotation moves them. A
        # rotation meanwhile may then show one file twice, but cannot hide any.
        found = [_identify(path, stack.enter_context(open_regular(path)))]
        for rotated in _rotated_paths(path):
            with suppress(FileNotFoundError, _UnknownFormatError):
                found.append(_identify(rotated, stack.enter_context(open_regular(rotated))))
        yield list({file.inode: file for file in found if file}.values())[::-1]


def _rotated_paths(path: Path) -> list[Path]:
    """Return the paths that rotated files may have, newest first.

    A pool that has changed how many files it keeps has both an `.old` file and numbered ones.
    """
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
    """Return the file with its first event, or None if it has no event yet."""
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
