"""Searches remote files for result checks, with the same meaning as on this machine.

The remote host has no Python, and its own patterns differ from Python's. So it only supplies bytes
and names, and all the matching is done here.
"""

import fnmatch
import glob
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tracker.hosts import scan
from tracker.hosts.base import Host, LinesFound
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Operation, Outcomes, Read, Stat
from tracker.hosts.ssh.files import Modified, Names

_TURN_BYTES = 4 * scan.BLOCK
_ANY_DEPTH = "**"


def search_lines(
    host: Host, here: LocalHost, path: PurePath, start: int, offset: int, regexes: Sequence[str]
) -> LinesFound:
    """Fetch and scan the next part of a file. The byte before it says if a line begins there."""
    first = max(offset - 1, start)
    try:
        content = host.do(Read(path, _TURN_BYTES, first))
    except OSError as error:
        if error.errno in scan.PERMANENT_ERRORS:
            return LinesFound(problem=error.strerror)
        if isinstance(error, IsADirectoryError) or error.strerror == scan.NOT_REGULAR:
            return LinesFound(problem=scan.NOT_REGULAR)
        raise
    if content.size < offset and offset > start:  # The file has been rewritten.
        return search_lines(host, here, path, start, start, regexes)
    with tempfile.NamedTemporaryFile(prefix="tracker-") as copy:
        copy.write(content.data)
        copy.flush()
        search = here.search_lines if len(content.data) < _TURN_BYTES else here.search_part
        found = search(PurePath(copy.name), 0, offset - first, regexes)
    return found._replace(offset=first + found.offset)


class _Lead(NamedTuple):
    """A path that matches the start of a pattern, and the parts that are still to be matched."""

    pattern: str
    path: PurePath
    parts: tuple[str, ...]

    @property
    def is_complete(self) -> bool:
        return self.parts in ((), ("",))

    @property
    def operation(self) -> Operation[object]:
        if self.is_complete:
            return Stat(self.path)
        return Names(self.path, only_directories=len(self.parts) > 1)


def search_files(
    host: Host, directory: PurePath, patterns: Sequence[str], since: int | None
) -> list[str]:
    """Follow the patterns as `glob` does, with one round trip for each level of directories."""
    found: set[str] = set()
    leads = {lead for pattern in patterns for lead in _first_leads(directory, pattern)}
    while leads:
        times = [Modified(lead.path) for lead in leads if since and lead.is_complete]
        outcomes = host.perform([*(lead.operation for lead in leads), *dict.fromkeys(times)])
        further: set[_Lead] = set()
        for lead in leads:
            try:
                if isinstance(operation := lead.operation, Names):
                    further.update(_follow(lead, outcomes[operation]))
                elif _exists(lead, outcomes) and (
                    not since or outcomes[Modified(lead.path)] >= since
                ):
                    found.add(lead.pattern)
            except TimeoutError:
                raise
            except OSError:
                continue  # `glob` also passes over what it cannot read.
        leads = {lead for lead in further if lead.pattern not in found}
    return [pattern for pattern in patterns if pattern in found]


def _first_leads(directory: PurePath, pattern: str) -> Iterator[_Lead]:
    *inner, last = pattern.split("/")
    parts = (*filter(None, inner), last)
    if pattern.startswith("/"):
        directory = PurePath("/")
    elif parts in ((_ANY_DEPTH,), (_ANY_DEPTH, "")):  # These do not match the directory itself.
        parts = ("*", *parts[1:])
    return _settled(_Lead(pattern, directory, parts))


def _settled(lead: _Lead) -> Iterator[_Lead]:
    """Yield what a lead comes to without a look at any directory."""
    pattern, path, parts = lead
    if parts == (_ANY_DEPTH,):
        yield _Lead(pattern, path, ("",))
    elif parts and parts[0] and not glob.has_magic(parts[0]):
        yield from _settled(_Lead(pattern, path / parts[0], parts[1:]))
    else:
        yield lead
        if parts and parts[0] == _ANY_DEPTH:
            yield from _settled(_Lead(pattern, path, parts[1:]))


def _follow(lead: _Lead, names: Sequence[str]) -> Iterator[_Lead]:
    part = lead.parts[0]
    rest = lead.parts if part == _ANY_DEPTH else lead.parts[1:]
    for name in fnmatch.filter(names, part):
        if part.startswith(".") or not name.startswith("."):
            yield from _settled(_Lead(lead.pattern, lead.path / name, rest))


def _exists(lead: _Lead, outcomes: Outcomes) -> bool:
    """Return whether the path exists. A pattern that ends in a slash needs a directory."""
    status = outcomes[Stat(lead.path)]
    return status is not None and (not lead.parts or status.kind == "directory")
