"""Performs a batch of operations on remote files, in one round trip unless a path hangs.

The operations run one after another. If one is too slow, each of those that remain is tried in a
process of its own, to find the paths that hang, and the others are then performed again.
"""

import errno
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from tracker.core.chunks import chunks
from tracker.core.units import format_duration
from tracker.hosts.operations import (
    Collect,
    Content,
    Link,
    MakeDirectory,
    Operation,
    Read,
    Remove,
    Stat,
    Status,
    Write,
)
from tracker.hosts.ssh.session import Reply, Session, SlowError, end, line, quote
from tracker.system.file_processes import IMPATIENCE, IMPATIENT_SECONDS

_GROUP = 100
"""This many operations share the processes that make directories, remove paths or describe them."""
_TRIED_AT_ONCE = 32
_SHORTEST_SECONDS = 1
_LARGEST_COUNT = 2**62
_NUMBERS = {os.strerror(n): n for n in errno.errorcode} | {"Not a regular file": errno.EINVAL}
_NOTHING_THERE = (FileNotFoundError, NotADirectoryError)
_BYTES_READ = re.compile(rb"^(\d+) byte", re.MULTILINE)

Batch = Sequence[Operation[object]]
_Descriptions = Mapping[str, Sequence[str]]
"""The fields of `tracker_describe`, by path."""


@dataclass(frozen=True, slots=True)
class Names(Operation[Sequence[str]]):
    """List a directory. The result is empty if there is none."""

    only_directories: bool


@dataclass(frozen=True, slots=True)
class Modified(Operation[int]):
    """Return the Unix time, in whole seconds, at which a file or a directory was last modified."""


class RemoteFiles:
    """`RemoteFiles` perform operations with the same deadlines as on this machine."""

    def __init__(self, timeout: timedelta) -> None:
        self._timeout = timeout
        self._impatient_until = 0.0

    def perform(self, session: Session, operations: Batch) -> dict[Operation[object], object]:
        """Return the result or the `OSError` of each operation."""
        outcomes: dict[Operation[object], object] = {
            op: OSError(errno.EINVAL, "embedded null byte", str(op.path))
            for op in operations
            if "\0" in str(op.path)
        }
        wanted = [op for op in operations if op not in outcomes]
        full = self._timeout.total_seconds()
        short = min(full, max(full / IMPATIENCE, _SHORTEST_SECONDS))
        is_impatient = time.monotonic() < self._impatient_until
        outcomes |= _perform(session, wanted, short if is_impatient else full)
        if late := [op for op in wanted if op not in outcomes]:
            if not is_impatient:
                self._impatient_until = time.monotonic() + IMPATIENT_SECONDS
            if late[1:]:
                outcomes |= _perform(session, list(_not_hanging(session, late, short)), full)
        silence = f"the file system gave no answer within {format_duration(self._timeout)}"
        return {op: OSError(errno.ETIMEDOUT, silence, str(op.path)) for op in late} | outcomes


def _perform(session: Session, batch: Batch, seconds: float) -> dict[Operation[object], object]:
    """Return the outcomes of the groups that end before any operation is too slow."""
    groups, outcomes = list(chunks(batch, _GROUP)), dict[Operation[object], object]()
    unanswered, replies = iter(groups), defaultdict[str, list[Reply]](list)
    try:
        for reply in session.ask(b"".join(map(_script, groups)), seconds):
            if reply.tag != "group":
                replies[reply.tag].append(reply)
                continue
            described = {path: fields for path, *fields in chunks(reply.fields(), 7)}
            for index, operation in enumerate(next(unanswered)):
                try:
                    outcomes[operation] = _result(operation, replies.pop(str(index)), described)
                except OSError as error:
                    outcomes[operation] = error
    except SlowError:
        session.interrupt()
    return outcomes


def _not_hanging(session: Session, batch: Batch, seconds: float) -> Iterator[Operation[object]]:
    """Try the operations side by side, and yield those that end. Each is safe to repeat."""
    for group in chunks(batch, _TRIED_AT_ONCE):
        tries = (
            b"{ { %s} &>/dev/null; %s} &\n" % (_script([operation]), end(index))
            for index, operation in enumerate(group)
        )
        try:
            for reply in session.ask(b"".join(tries) + line("wait"), seconds):
                yield group[int(reply.tag)]
        except SlowError:
            session.interrupt()


def _script(group: Batch) -> bytes:
    """Return the code for a group of operations. Their replies are tagged with their indices."""
    writes = {index: op for index, op in enumerate(group) if isinstance(op, Write)}
    removed = [op.path for op in group if isinstance(op, Remove) and not op.only_if_empty]
    made = [op for op in group if isinstance(op, MakeDirectory)]
    private = [op.path for op in made if op.is_private]
    private += [op.path.parent for op in group if isinstance(op, Link)]
    lines = [
        _for_all("tracker_remove_all", removed),
        _for_all("tracker_make 077", private),
        _for_all('tracker_make "$tracker_umask"', [op.path for op in made if not op.is_private]),
        *(_call(op, index) + end(index) for index, op in enumerate(group) if index not in writes),
        *(_writing(writes) if writes else ()),
    ]
    return b"".join([*lines, line("tracker_describe"), end("group")])


def _writing(writes: Mapping[int, Write]) -> Iterator[bytes]:
    """Yield the code for a group's writes. Each has a reply for its draft, and one for its move."""
    name, executable = os.urandom(6).hex(), [op.path for op in writes.values() if op.is_executable]
    yield _for_all(f"tracker_plan_drafts .draft-{name}", [op.path for op in writes.values()])
    for index, op in writes.items():
        yield line("tracker_draft", op.path, *op.data.split(b"\0")) + end(index)
    yield line("&>/dev/null tracker_place_all", *executable)
    for index, op in writes.items():
        yield line("tracker_place", op.path, "1" * op.is_executable) + end(index)
    yield b'&>/dev/null tracker_remove_all "${!tracker_stages[@]}"\n'


def _for_all(function: str, paths: Sequence[PurePath]) -> bytes:
    """Return code that does work for many operations at once. Each then finds its own error."""
    return line(f"&>/dev/null {function}", *dict.fromkeys(paths)) if paths else b""


def _call(operation: Operation[object], index: int) -> bytes:
    path = operation.path
    match operation:
        case Stat():
            return line("tracker_stat", path)
        case Read(limit=limit, offset=offset):
            return line("tracker_read", path, str(min(limit, _LARGEST_COUNT)), str(offset))
        case Collect(pattern=pattern, limit=limit):
            return line("tracker_collect", path, pattern, str(limit), str(index))
        case Names():
            return line("tracker_list", path, "/" * operation.only_directories)
        case Modified():
            return line("tracker_modified", path)
        case MakeDirectory():
            umask = b"077" if operation.is_private else b'"$tracker_umask"'
            return b"tracker_make %s %s\n" % (umask, quote(path))
        case Link():
            return line("tracker_link", path, operation.target)
        case Remove():
            return line("tracker_remove", path, "1" * operation.only_if_empty)
    raise TypeError(f"unknown operation {operation!r}")


def _result(operation: Operation[object], replies: list[Reply], described: _Descriptions) -> object:
    """Return an operation's result, or raise its `OSError`, or `ValueError` for a garbled reply."""
    path, last = operation.path, replies[-1]
    match operation:
        case Read():
            return _content(path, last, described)
        case Stat():
            with suppress(*_NOTHING_THERE):
                fields: Sequence[Any] = _checked(path, last).fields()
                kind, mode, real_path = fields
                return Status(kind, mode == "x", real_path)
        case Collect():
            with suppress(*_NOTHING_THERE):
                _checked(path, last)
            return dict(_collected(path, replies[:-1], described))
        case Names():
            with suppress(*_NOTHING_THERE):
                return [name.removesuffix("/") for name in _checked(path, last).fields()]
            return []
        case Modified():
            (seconds,) = _checked(path, last).fields()
            return int(seconds)
        case Remove():
            with suppress(*_NOTHING_THERE):
                _checked(path, last)
        case _:
            for reply in replies:
                _checked(path, reply)
    return None


def _collected(
    directory: PurePath, replies: Sequence[Reply], described: _Descriptions
) -> Iterator[tuple[str, Content | OSError]]:
    for named, read in chunks(replies, 2):
        (name,) = named.fields()
        try:
            yield name, _content(directory / name, read, described)
        except OSError as error:
            yield name, error


def _content(path: PurePath, reply: Reply, described: _Descriptions) -> Content:
    # Bash's `read` has the same status for an error as for the end of the file.
    if reply.status or b"read error" in reply.stderr:
        raise _error(path, reply)
    if _BYTES_READ.findall(reply.stderr) != [b"%d" % len(reply.stdout)]:
        raise ValueError(f"other text was mixed with that of {path}")
    if str(path) not in described:
        raise OSError(errno.ESTALE, "it went away while it was read", str(path))
    size, modified, owner, uid, mode, revision = described[str(path)]
    owner = uid if owner == "UNKNOWN" else owner
    return Content(reply.stdout, int(size), float(modified), owner, revision, int(mode, 8))


def _checked(path: PurePath, reply: Reply) -> Reply:
    if reply.status:
        raise _error(path, reply)
    return reply


def _error(path: PurePath, reply: Reply) -> OSError:
    """Return the error that the last message ends with. The path before it may have any text."""
    lines = reply.stderr.decode(errors="replace").splitlines()
    reasons = [text.rpartition(": ")[2] for text in reversed(lines) if ": " in text]
    reason = next(iter(reasons), f"the command exited with status {reply.status}")
    return OSError(_NUMBERS.get(reason, errno.EIO), reason, str(path))
