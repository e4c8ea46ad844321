"""Native ids are checked and batched here, before an adapter puts them on a command line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tracker.core.chunks import chunks
from tracker.core.errors import InputError


@dataclass(frozen=True, slots=True)
class IdFormat:
    """An `IdFormat` says what one scheduler's native ids look like.

    A malformed id must never reach a command. Slurm would refuse the whole batch, PBS would take it
    for a queue or a flag, and HTCondor would take it for a user and act on all of that user's jobs.
    """

    pattern: re.Pattern[str]
    description: str
    """The description completes the message "... is not the id of", as in "a Slurm job"."""
    adoptable: re.Pattern[str] | None = None
    """This pattern replaces `pattern` for the ids that a user gives to `tracker adopt`."""

    def check_adoptable(self, native_ids: Iterable[str]) -> None:
        """Raise `InputError` for the first id that `tracker adopt` cannot take."""
        for native_id in native_ids:
            if not (self.adoptable or self.pattern).fullmatch(native_id):
                raise InputError(f"{native_id!r} is not the id of {self.description}")

    def keep_valid(self, native_ids: Iterable[str]) -> list[str]:
        """Return the well-formed ids, in the order given."""
        return list(filter(self.pattern.fullmatch, native_ids))

    def batches(self, native_ids: Iterable[str], size: int) -> Iterator[Sequence[str]]:
        """Yield each well-formed id once, in the order given, in batches of at most `size`."""
        return chunks(self.keep_valid(dict.fromkeys(native_ids)), size)
