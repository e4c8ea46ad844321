"""Searches logs of any size, and folders, through the program in `scan`."""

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
    """Raises `CommandError` if it cannot tell, as when a disk is away."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.shell = Shell(_TIME_LIMIT)
        self._environment = environment

    def missing_files(self, directory: str, globs: Sequence[str]) -> list[str]:
        found = self.run_scan("files", directory, *globs)["found"] if globs else ()
        return [glob for glob in globs if glob not in found]

    def run_scan(self, *arguments: object) -> Any:
        result = self.shell.run([*_PROGRAM, *map(str, arguments)], env=self._environment, cwd="/")
        if result.status:
            raise CommandError(result.complaint)
        return json.loads(result.stdout)


class LineSearch:
    """For a line to match each expression, in any of some files. It remembers how far it got."""

    def __init__(
        self, searcher: Searcher, starts: Mapping[Path, int], regexes: Iterable[str]
    ) -> None:
        self.starts = starts
        """For each file, the byte at which to begin."""
        self.missing = list(dict.fromkeys(regexes))
        self.too_slow: list[str] = []
        """The expressions that were given up. They are not among the missing."""
        self.unreadable: dict[Path, str] = {}
        self._searcher = searcher
        self._offsets = dict(starts)

    def read_on(self) -> Iterator[None]:
        """As far as the files go now. It yields between turns."""
        self.unreadable = {}
        for path in self.starts:
            while self.missing and self._search_one_turn(path):
                yield

    def _search_one_turn(self, path: Path) -> bool:
        """Returns whether there is more."""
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
