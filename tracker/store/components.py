"""Each cluster's health, and the nudges by which commands wake whoever works on it.

Sources, reporters and the gates have rows here too, under the names of their leases. Those have a
colon, which no cluster's name has.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from datetime import datetime

import sqlalchemy as sa

from tracker.store.database import upsert
from tracker.store.tables import CLUSTERS

_WAKEUPS = sa.select(CLUSTERS.c.name, CLUSTERS.c.nudges)
"""Built once, since it is most of what an idle daemon does."""


@dataclass(frozen=True, slots=True)
class Health:
    polled_at: datetime | None = None
    """When the last poll began."""
    reached_at: datetime | None = None
    """The same, for the last one in which the queue answered."""
    good_since: datetime | None = None
    """The same, for the first of the present run of polls in which nothing failed."""
    error: str | None = None
    poll_seconds: float | None = None
    """How long the last poll took, with the storing of what it found."""

    @property
    def unreachable(self) -> bool:
        return self.polled_at != self.reached_at

    @property
    def word(self) -> str:
        if self.polled_at is None:
            return "not polled"
        if self.unreachable:
            return "unreachable"
        return "degraded" if self.error else "ok"


def health(connection: sa.Connection) -> dict[str, Health]:
    query = sa.select(CLUSTERS.c.name, *(CLUSTERS.c[field.name] for field in fields(Health)))
    return {name: Health(*values) for name, *values in connection.execute(query)}


def health_of(connection: sa.Connection, name: str) -> Health:
    return health(connection).get(name, Health())


def set_health(connection: sa.Connection, cluster: str, latest: Health) -> None:
    values = asdict(latest)
    insert = upsert(connection, CLUSTERS).values(name=cluster, nudges=0, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))


def wake(connection: sa.Connection, clusters: Iterable[str]) -> None:
    """Call it in the transaction that leaves work for them."""
    for cluster in sorted(set(clusters), key=lambda name: (":" not in name, name)):  # No deadlocks.
        insert = upsert(connection, CLUSTERS).values(name=cluster, nudges=1)
        again = {"nudges": CLUSTERS.c.nudges + 1}
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=again))


def wakeups(connection: sa.Connection) -> dict[str, int]:
    return dict(connection.execute(_WAKEUPS).all())


def cursor(connection: sa.Connection, name: str) -> str | None:
    stored: str | None = connection.scalar(sa.select(CLUSTERS.c.cursor).filter_by(name=name))
    return stored


def set_cursor(connection: sa.Connection, name: str, latest: str | None) -> None:
    insert = upsert(connection, CLUSTERS).values(name=name, nudges=0, cursor=latest)
    connection.execute(
        insert.on_conflict_do_update(index_elements=["name"], set_={"cursor": latest})
    )
