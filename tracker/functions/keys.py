"""This module gives each submission of an executor a key that a later run of the program finds.

The first has the executor's own key, and the others have `KEY#2`, `KEY#3` and so on. A later run
may make the submissions in another order, as it does if threads or a set decide that.
"""

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.functions import digest
from tracker.functions.calls import Calls
from tracker.store.new_jobs import Keyed


class Fingerprint(NamedTuple):
    """These digests must all be the same for a result to be used again. Resources may differ."""

    function: str
    arguments: str
    setting: str

    @classmethod
    def of(cls, calls: Calls, setting: object) -> "Fingerprint":
        arguments = ([tuple(it) for it in calls.arguments], calls.chunksize, calls.is_array)
        return cls(*map(digest.of_value, (calls.function, arguments, setting)))

    def __str__(self) -> str:
        return "/".join(self)

    def difference(self, stored: str) -> str:
        """Say how the job with a stored fingerprint differs."""
        match stored.split("/"):
            case [function, _, _] if function != self.function:
                return "which calls another function, or one whose code or variables have changed"
            case [_, arguments, _] if arguments != self.arguments:
                return "which has other arguments, or another chunksize"
            case [_, _, _]:
                return "which has another cluster, work directory or env"
        return "which is a different job"


class Keys:
    """This knows the submissions that were made with one key, and which of them a run has met."""

    def __init__(self, key: str, stored: Mapping[str, Keyed]) -> None:
        """Take the stored jobs whose keys start with this one."""
        self._key = key
        matches = (re.fullmatch(rf"{re.escape(key)}(?:#([1-9]\d*))?", name) for name in stored)
        self._stored = {int(match[1] or 1): stored[match[0]] for match in matches if match}
        self._unmet: dict[str, deque[int]] = defaultdict(deque)
        for number, keyed in sorted(self._stored.items()):
            self._unmet[keyed.fingerprint].append(number)
        self._met: set[int] = set()
        self._next = 1

    def attach(self, fingerprint: Fingerprint) -> list[int] | None:
        """Return the jobs of an earlier run's submission of these calls, if there is one left."""
        if not (numbers := self._unmet[str(fingerprint)]):
            return None
        self._met.add(number := numbers.popleft())
        return self._stored[number].ids

    def free_key(self, fingerprint: Fingerprint) -> str:
        """Return the key for new calls, or raise `InputError` if others had their turn before."""
        while self._next in self._met:
            self._next += 1
        key = self._key if self._next == 1 else f"{self._key}#{self._next}"
        if other := self._stored.get(self._next):
            raise InputError(
                f"the key {key!r} belongs to job {other.ids[0]}, "
                f"{fingerprint.difference(other.fingerprint)}; use a new key for new work"
            )
        return key

    def use_free_key(self) -> None:
        self._met.add(self._next)
