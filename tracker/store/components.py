"""Stores each component's health and cursor, its worker's passes, and the counter that wakes it.

A cluster's row has the cluster's name. The rows of sources, reporters, admission and verification
have the names of their leases. Those contain a colon, which no cluster's name does.

The writes are Core upserts, because two processes may create the same row at the same time.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import datetime

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.states import Trouble
from tracker.store.database import session_on, upsert
from tracker.store.tables import StoredComponent

_WAKEUPS = select(StoredComponent.name, StoredComponent.nudges)
"""This query is built only once, because running it is most of what an idle daemon does."""


@dataclass(frozen=True, slots=True)
class Health:
    """How the last poll of a component went. For a reporter, a delivery counts as a poll."""

    polled_at: datetime | None = None
    """The time when the last poll began."""
    reached_at: datetime | None = None
    """The time when the last poll began that got an answer."""
    good_since: datetime | None = None
    """The time when the present unbroken series of polls without an error began."""
    error: str | None = None
    poll_seconds: float | None = None
    """The duration of the last poll, including the time to store what it found."""
    trouble: Trouble | None = None
    """What kind of error a source has. None means that the component is unreachable."""

    @property
    def unreachable(self) -> bool:
        return self.polled_at != self.reached_at

    @property
    def word(self) -> str:
        """Name the health as `tracker status` shows it."""
        if self.polled_at is None:
            return "not polled"
        if self.unreachable:
            return "unreachable"
        return "degraded" if self.error else "ok"


@dataclass(frozen=True, slots=True)
class Passes:
    """How a worker's passes have gone."""

    passed_at: datetime | None = None
    """When a pass last ended without an error."""
    due_at: datetime | None = None
    """When the worker will store this again, unless it hangs."""
    failing_since: datetime | None = None
    """When the present unbroken series of failed passes began."""
    pass_error: str | None = None
    """The error of the last pass that failed."""


def row_of(lease: str) -> str:
    """Return the name of the row that belongs to a lease."""
    return lease.removeprefix("cluster:")


def polls_of(cluster: str) -> str:
    """Return the name to wake for a full poll. The cluster's own name asks only for what is due."""
    return f"poll:{cluster}"


def passes(connection: sa.Connection) -> dict[str, Passes]:
    """Return how the passes of each worker have gone, by the name of its row."""
    with session_on(connection) as session:
        return {
            row.name: Passes(row.passed_at, row.due_at, row.failing_since, row.pass_error)
            for row in session.exec(select(StoredComponent))
        }


def set_passes(connection: sa.Connection, name: str, latest: Passes) -> None:
    _set(connection, name, **asdict(latest))


def health(connection: sa.Connection) -> dict[str, Health]:
    """Return the health of every component that has a row, by name."""
    with session_on(connection) as session:
        return {row.name: _to_health(row) for row in session.exec(select(StoredComponent))}


def health_of(connection: sa.Connection, name: str) -> Health:
    with session_on(connection) as session:
        row = session.get(StoredComponent, name)
        return _to_health(row) if row else Health()


def set_health(connection: sa.Connection, name: str, latest: Health) -> None:
    _set(connection, name, **asdict(latest))


def wake(connection: sa.Connection, names: Iterable[str]) -> None:
    """Wake the workers of these components. Call it in the transaction that leaves them work."""
    # Every process locks the rows in the same order, so that no two can deadlock.
    for name in sorted(set(names), key=lambda name: (":" not in name, name)):
        insert = upsert(connection, StoredComponent).values(name=name, nudges=1)
        one_more = {col(StoredComponent.nudges): StoredComponent.nudges + 1}
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=one_more))


def wakeups(connection: sa.Connection) -> dict[str, int]:
    """Return how often each component's worker has been woken."""
    return dict(connection.execute(_WAKEUPS).all())


def cursor(connection: sa.Connection, name: str) -> str | None:
    with session_on(connection) as session:
        row = session.get(StoredComponent, name)
        return row.cursor if row else None


def set_cursor(connection: sa.Connection, name: str, latest: str | None) -> None:
    _set(connection, name, cursor=latest)


def _set(connection: sa.Connection, name: str, **values: object) -> None:
    insert = upsert(connection, StoredComponent).values(name=name, nudges=0, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))


def _to_health(row: StoredComponent) -> Health:
    return Health(
        row.polled_at, row.reached_at, row.good_since, row.error, row.poll_seconds, row.trouble
    )
