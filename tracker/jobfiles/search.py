"""This module searches a job's logs for lines, however large they are."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

from tracker.hosts.base import Host


class LineSearch:
    """A `LineSearch` looks for a line that matches each expression, in any of several files.

    It remembers how far it has read, so it can continue when the files grow.
    """

    def __init__(self, host: Host, starts: Mapping[PurePath, int], regexes: Iterable[str]) -> None:
        self.starts = starts
        """The search of each file begins at this byte offset."""
        self.missing = list(dict.fromkeys(regexes))
        """No line has matched these expressions yet."""
        self.too_slow: list[str] = []
        """These expressions were given up as too slow. They do not count as missing."""
        self.unreadable: dict[PurePath, str] = {}
        self._host = host
        self._offsets = dict(starts)

    def read_on(self) -> Iterator[None]:
        """Search up to the present end of each file, and yield between turns to let others run."""
        self.unreadable = {}
        for path in self.starts:
            while self.missing and self._search_one_turn(path):
                yield

    def _search_one_turn(self, path: PurePath) -> bool:
        """Search the next part of a file, and return whether there is more to read."""
        result = self._host.search_lines(path, self.starts[path], self._offsets[path], self.missing)
        if result.problem:
            self.unreadable[path] = result.problem
            return False
        settled = {*result.found, *result.too_slow}
        self.missing = [regex for regex in self.missing if regex not in settled]
        self.too_slow += result.too_slow
        self._offsets[path] = result.offset
        return result.more
