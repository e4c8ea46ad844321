"""A site's configuration seldom changes, so what a scheduler says about it is kept for a while."""

import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

_FRESH_SECONDS = 600

T = TypeVar("T")


class SiteFact(Generic[T]):
    """A `SiteFact` asks one question about each realm, at most once in ten minutes."""

    def __init__(self, ask: Callable[[str], T | None], default: T) -> None:
        """`ask` returns None if it gets no answer. The last answer, or `default`, is then used."""
        self._ask, self._default = ask, default
        self._answers: dict[str, tuple[float, T]] = {}

    def of(self, realm: str) -> T:
        told_at, answer = self._answers.get(realm, (-math.inf, self._default))
        if time.monotonic() - told_at > _FRESH_SECONDS and (told := self._ask(realm)) is not None:
            self._answers[realm] = time.monotonic(), told
            return told
        return answer

    def forget(self, realm: str) -> None:
        self._answers.pop(realm, None)
