"""Reads the file to which each wrapper adds its attempt's token as it ends.

That is a hint: it makes a poll due, and decides nothing. So it may be lost, stale or forged.

All jobs share one file, so a look costs the same however many are live. The file exists before the
hints do, and is opened for each look. An NFS client checks a file with its server on opening it,
whereas it may go on for a minute believing that a name does not exist.
"""

from collections.abc import Collection
from pathlib import PurePath

from tracker.hosts.base import Host
from tracker.hosts.operations import Read, Stat, Write

_LONGEST_READ = 2**16
_LARGEST_FILE = 2**20


def path_in(state_dir: PurePath) -> PurePath:
    return state_dir / "jobs" / "hints"


class HintReader:
    """A `HintReader` returns each hint once. Several may read the same file."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._offset = 0

    def read(self) -> Collection[str] | None:
        """Return the tokens that are new, or None if so many are that any job may have ended.

        Raise `OSError` or `HostDownError` if the file cannot be used.
        """
        path = path_in(self._host.state_dir)
        try:
            content = self._host.do(Read(path, _LONGEST_READ, self._offset))
        except FileNotFoundError:
            if self._host.do(Stat(path.parent)):  # A state folder that was deleted must stay so.
                self._start_afresh(path)
            return ()
        if content.size < self._offset:  # Another reader has emptied the file.
            self._offset = 0
            return None
        lines, newline, _ = content.data.rpartition(b"\n")
        is_flood = content.size - self._offset >= _LONGEST_READ
        self._offset = content.size if is_flood else self._offset + len(lines + newline)
        if content.size > _LARGEST_FILE:
            self._start_afresh(path)
        return None if is_flood else set(lines.decode(errors="replace").split())

    def _start_afresh(self, path: PurePath) -> None:
        self._offset = 0
        self._host.do(Write(path, b""))
