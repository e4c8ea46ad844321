"""Limits how many requests a cluster's polls make, in the way that Slurm's rate limit counts."""

from datetime import datetime, timedelta

FULL_POLL = 3
"""squeue asks the controller about federations, partitions and jobs."""
NARROW_POLL = 2
"""A narrow poll need not ask about federations."""

_SAVED_UP = timedelta(seconds=15)
"""Unused requests are saved for this long. At 120 a minute that is 30, as in Slurm."""


class RequestBudget:
    """A token bucket, kept as the time at which it will be full again."""

    def __init__(self, per_minute: int | None) -> None:
        self._each = timedelta(minutes=1) / per_minute if per_minute else timedelta(0)
        self._full_at: datetime | None = None

    def time_to_earn(self, requests: int) -> timedelta:
        return requests * self._each

    def allows_at(self, requests: int) -> datetime | None:
        """Return the time from which these requests may be made, or None if there is no limit."""
        if not (self._full_at and self._each):
            return None
        return self._full_at - max(_SAVED_UP - self.time_to_earn(requests), timedelta(0))

    def spend(self, requests: int, now: datetime) -> None:
        """Count requests. Any that were made beyond the limit leave no debt to pay off."""
        cost = self.time_to_earn(requests)
        self._full_at = min(max(self._full_at or now, now) + cost, now + max(_SAVED_UP, cost))
