"""A scheduler's queue in a form that lets a poll pass over the records that it has seen before."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from hashlib import blake2b
from typing import TypeVar, overload

from tracker.core.records import SchedulerRecord

H = TypeVar("H", bound=Hashable)


def digest_of(content: bytes) -> int:
    """Return a number that is the same in every process. It is positive, and below 2**62."""
    return int.from_bytes(blake2b(content, digest_size=8).digest()) >> 2 or 1


class Digests:
    """This remembers the digests of one poll's rows, so that the next need not compute them again.

    It knows a row by Python's hash, which is quick, but differs between processes.
    """

    def __init__(self) -> None:
        self._hashes, self._digests = array("q"), array("q")

    def of(self, batches: Iterable[Sequence[H]], compute: Callable[[H], int]) -> Sequence[int]:
        """Return the digest of each row in the batches, and forget all other rows."""
        hashes, digests = array("q"), array("q")
        known: dict[int, int] | None = None
        for rows in batches:
            own, place = array("q", map(hash, rows)), slice(len(hashes), len(hashes) + len(rows))
            hashes += own
            if own == self._hashes[place]:  # In a quiet queue, even the order stays the same.
                digests += self._digests[place]
                continue
            known = known or dict(zip(self._hashes, self._digests, strict=True))
            digests.extend([known.get(h) or compute(row) for h, row in zip(own, rows, strict=True)])
        self._hashes, self._digests = hashes, digests
        return digests


class Listing(Sequence[SchedulerRecord]):
    """The records of one query of a queue. Each may be parsed only when it is asked for."""

    digests: Sequence[int]
    """Each record has a digest. Two records that have the same one are equal."""

    @abstractmethod
    def native_id(self, position: int) -> str:
        """Return a record's native id, which is quicker to find than the whole record."""

    @abstractmethod
    def record(self, position: int) -> SchedulerRecord: ...

    def __len__(self) -> int:
        return len(self.digests)

    @overload
    def __getitem__(self, position: int) -> SchedulerRecord: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[SchedulerRecord]: ...
    def __getitem__(self, position: int | slice) -> SchedulerRecord | Sequence[SchedulerRecord]:
        found = range(len(self))[position]
        return self.record(found) if isinstance(found, int) else list(map(self.record, found))


class ParsedListing(Listing):
    """The listing of an adapter that parses all of its queue at once."""

    def __init__(self, records: Sequence[SchedulerRecord], digests: Digests) -> None:
        self._records = records
        self.digests = digests.of([records], lambda record: digest_of(ascii(record).encode()))

    def native_id(self, position: int) -> str:
        return self._records[position].native_id

    def record(self, position: int) -> SchedulerRecord:
        return self._records[position]
