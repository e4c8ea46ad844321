"""This module has a mapping whose values are slow to make, and so are made only when needed."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

V = TypeVar("V")


class OnDemand(Mapping[str, V]):
    """This mapping knows its names from the start, and makes each value at its first use."""

    def __init__(self, makers: Mapping[str, Callable[[], V]]) -> None:
        self._makers = makers
        self._lock = threading.Lock()
        self.made: dict[str, V] = {}

    def __getitem__(self, name: str) -> V:
        if name not in self.made:
            with self._lock:
                if name not in self.made:
                    self.made[name] = self._makers[name]()
        return self.made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
