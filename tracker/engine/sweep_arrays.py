"""Chooses which of a sweep's ready rows go into one native array, and their indices in it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeVar

from tracker.core.spec import sweep_array_key

T = TypeVar("T")


def alike(rows: Iterable[tuple[T, str]], largest: int, enough: int) -> list[list[T]]:
    """Group rows, each given with its stored spec, into at most `enough` arrays.

    A large sweep is not read to its end: once there are `enough` rows in arrays that have reached
    the `largest` size, those are returned.
    """
    filling: dict[object, list[T]] = defaultdict(list)
    full = []
    for row, spec in rows:
        key = sweep_array_key(spec)
        filling[key].append(row)
        if len(filling[key]) == largest:
            full.append(filling.pop(key))
            if len(full) * largest >= enough:
                return full
    return list(islice((*full, *filling.values()), enough))


def native_indices(indices: Sequence[int], largest: int) -> Sequence[int]:
    """Return the rows' own indices if the scheduler allows them, or else number the rows from 0."""
    return indices if max(indices, default=0) < largest else range(len(indices))
