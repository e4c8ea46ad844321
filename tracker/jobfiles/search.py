"""This module searches directories, and logs of any size, by running the program `scan.py`."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from tracker.system.shell import CommandError, Shell

_PROGRAM = (sys.executable, "-I", "-S", "-W", "ignore", str(Path(__file__).with_name("scan.py")))
_TIME_LIMIT = timedelta(minutes=1)


class Searcher:
    """A `Searcher` runs `scan.py`.

    Its methods raise `CommandError` if the search fails, for example because a disk is unavailable.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.shell = Shell(_TIME_LIMIT)
        self._environment = environment

    def missing_files(self, directory: str, globs: Sequence[str]) -> list[str]:
        """Return the glob patterns that match no file under the directory."""
        found = self.run_scan("files", directory, *globs)["found"] if globs else ()
        return [glob for glob in globs if glob not in found]

    def run_scan(self, *arguments: object) -> Any:
        result = self.shell.run([*_PROGRAM, *map(str, arguments)], env=self._environment, cwd="/")
        if result.status:
            raise CommandError(result.complaint)
        return json.loads(result.stdout)


class LineSearch:
    """A `LineSearch` looks for a line that matches each expression, in any of several files.

    It remembers how far it has read, so it can continue when the files grow.
    """

    def __init__(
        self, searcher: Searcher, starts: Mapping[Path, int], regexes: Iterable[str]
    ) -> None:
        self.starts = starts
        """The search of each file begins at this byte offset."""
        self.missing = list(dict.fromkeys(regexes))
        """No line has matched these expressions yet."""
        self.too_slow: list[str] = []
        """These expressions were given up as too slow. They do not count as missing."""
        self.unreadable: dict[Path, str] = {}
        self._searcher = searcher
        self._offsets = dict(starts)

    def read_on(self) -> Iterator[None]:
        """Search up to the present end of each file, and yield between turns to let others run."""
        self.unreadable = {}
        for path in self.starts:
            while self.missing and self._search_one_turn(path):
                yield

    def _search_one_turn(self, path: Path) -> bool:
        """Search the next part of a file, and return whether there is more to read."""
        place = (path, self.starts[path], self._offsets[path])
        result = self._searcher.run_scan("lines", *place, *self.missing)
        if "problem" in result:
            self.unreadable[path] = result["problem"]
            return False
        settled = {*result["found"], *result["too_slow"]}
        self.missing = [regex for regex in self.missing if regex not in settled]
        self.too_slow += result["too_slow"]
        self._offsets[path] = result["offset"]
        return bool(result["more"])
