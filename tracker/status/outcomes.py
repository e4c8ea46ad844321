"""How many jobs ended in each way: in all, and over time."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tracker.context import Context
from tracker.core.states import State
from tracker.store import counts

_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class Period:
    start: datetime
    ended: Counter[State]


def totals(context: Context) -> dict[str, Counter[State]]:
    """By cluster."""
    with context.database.read() as connection:
        clusters = counts.clusters(connection, ended=True)
        return {name: counts.ended(connection, name) for name in clusters}


def over_time(context: Context, length: timedelta, step: timedelta) -> list[Period]:
    """Oldest first. They begin on round times in UTC, so the last is still filling."""
    now = context.now()
    end = now - (now - _EPOCH) % step + step
    edges = [end - step * back for back in range(length // step, -1, -1)]
    with context.database.read() as connection:
        clusters = list(counts.clusters(connection, ended=True))
        return list(map(Period, edges, counts.ended_between(connection, clusters, edges)))
