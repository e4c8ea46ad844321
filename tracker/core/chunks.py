"""This module splits long lists into chunks that are small enough for one query or command."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

BATCH = 500

T = TypeVar("T")


def chunks(items: Sequence[T], size: int = BATCH) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
