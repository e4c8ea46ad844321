"""This module keeps a long series of values in a temporary file, instead of in memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Generic, TypeVar

from tracker.core.chunks import BATCH

T = TypeVar("T")
_IN_MEMORY_BYTES = 2**20


class Spilled(Generic[T]):
    """These values can be read many times, by one reader at a time."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self.batch_count = 0

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.batches())

    def extend(self, values: Iterable[T]) -> None:
        remaining = iter(values)
        while batch := list(islice(remaining, BATCH)):
            pickle.dump(batch, self._file)
            self.batch_count += 1

    def batches(self) -> Iterator[list[T]]:
        self._file.seek(0)
        for _ in range(self.batch_count):
            yield pickle.load(self._file)

    def close(self) -> None:
        self._file.close()


@contextmanager
def spilled(values: Iterable[T]) -> Iterator[Spilled[T]]:
    """Take all the values at once, and keep them for the length of the block."""
    with closing(Spilled[T]()) as kept:
        kept.extend(values)
        yield kept
