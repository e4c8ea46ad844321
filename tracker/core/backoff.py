"""This module computes how long to wait before trying again."""

from dataclasses import dataclass
from datetime import timedelta

_MAX_DOUBLINGS = 20


@dataclass(frozen=True, slots=True)
class Backoff:
    """A back-off is a pause that starts at `first` and doubles per failure, up to `longest`."""

    first: timedelta
    longest: timedelta

    def after(self, failures: int) -> timedelta:
        """Return the pause after this many failures in a row, counted from 1."""
        return min(self.first * (1 << min(failures - 1, _MAX_DOUBLINGS)), self.longest)
