"""This module reads the file in which the runner has recorded a job's results.

Loading a pickle runs code. So only the program that holds a future does it, and only from a file
that nobody but the user could have written.
"""

import errno
import pickle
import zlib
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tracker.core.errors import CallError
from tracker.core.public import Job
from tracker.functions import runner
from tracker.functions.call_files import BLOCK
from tracker.functions.calls import Outcome
from tracker.hosts.base import Host
from tracker.hosts.operations import Collect, Content, Outcomes, Read
from tracker.jobfiles.wrapper import AttemptFiles

_FIRST_BLOCK = 2**16


class RemoteTracebackError(Exception):
    """This stands as the cause of a function's exception, so that its traceback is printed too."""


class Record(NamedTuple):
    kind: int
    content: memoryview

    def load(self, job: Job) -> Outcome:
        """Unpickle the record. If that fails, the outcome is a `CallError`."""
        what, text = "its result", ""
        try:
            content = pickle.loads(self.content)
            if self.kind == runner.RETURNED:
                return Outcome(content)
            if self.kind == runner.PROBLEM:
                return Outcome(error=CallError(f"job {job.id}: {content}", job))
            what, (text, pickled) = "the exception that it raised", content
            error = pickle.loads(pickled)
            # A frozen dataclass would refuse the plain assignment.
            cause = RemoteTracebackError(f"in job {job.id}:\n{text}")
            BaseException.__setattr__(error, "__cause__", cause)
        except Exception as cause:
            message = f"job {job.id}: {what} cannot be unpickled here: {cause!r}\n{text}"
            error = CallError(message.rstrip(), job)
            error.__cause__ = cause
        return Outcome(error=error)


class Recorded(NamedTuple):
    """This is what can be seen of an attempt's results."""

    records: Sequence[Record] = ()
    exists: bool = False
    is_partial: bool = False
    """True if the file still has the name that it has during the calls."""
    is_complete: bool = False


def listing(files: AttemptFiles) -> Collect:
    """Return the operation that looks for an attempt's results, be they complete or not.

    It lists the directory, because a network file system remembers a name that was not found.
    """
    return Collect(files.directory, f"{files.results.name}*", _FIRST_BLOCK)


def read(files: AttemptFiles, batch: Outcomes) -> Recorded:
    """Return the intact records, given the outcome of `listing`. This may raise `OSError`."""
    found = batch[listing(files)]
    for name in (files.results.name, files.results.name + runner.PARTIAL):
        if (first := found.get(name)) is None:
            continue
        if isinstance(first, OSError):
            raise first
        content = read_private(files.host, files.directory / name, first)
        records = list(_records(memoryview(content)))
        size = sum(runner.HEADER.size + len(record.content) for record in records)
        is_partial = name != files.results.name
        return Recorded(records, True, is_partial, not is_partial and 0 < size == first.size)
    return Recorded()


def read_private(host: Host, path: PurePath, first: Content) -> bytearray:
    """Return a file whose first block is known. Raise `PermissionError` unless it is ours alone."""
    content, block = bytearray(), first
    while True:
        if block.owner != host.user.name or block.mode & 0o022:
            why = f"another user could have written it (owner {block.owner}, mode {block.mode:o})"
            raise PermissionError(errno.EPERM, why, str(path))
        content += block.data
        if len(content) >= first.size or not block.data:
            return content
        block = host.do(Read(path, BLOCK, len(content)))


def _records(rest: memoryview) -> Iterator[Record]:
    """Yield the records up to the first that is unfinished, cut short or damaged."""
    while len(rest) >= runner.HEADER.size:
        kind, size, checksum = runner.HEADER.unpack_from(rest)
        content, rest = rest[runner.HEADER.size :][:size], rest[runner.HEADER.size + size :]
        if kind == runner.UNFINISHED or len(content) < size or zlib.crc32(content) != checksum:
            return
        yield Record(kind, content)
