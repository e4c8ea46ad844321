"""How long to wait before trying again."""

from dataclasses import dataclass
from datetime import timedelta

_MAX_DOUBLINGS = 20


@dataclass(frozen=True, slots=True)
class Backoff:
    first: timedelta
    longest: timedelta

    def after(self, failures: int) -> timedelta:
        """The pause after so many failures in a row, counted from 1."""
        return min(self.first * (1 << min(failures - 1, _MAX_DOUBLINGS)), self.longest)
