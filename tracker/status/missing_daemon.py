"""This module advises a user to start a daemon, if live jobs have none."""

from collections.abc import Iterable, Sequence

from tracker.context import Context
from tracker.store import leases, queries

START_A_DAEMON = "start one with `tracker run --detach`"


def for_jobs(context: Context, ids: Sequence[int]) -> str | None:
    """Return advice to start a daemon, if one of these jobs is live on a cluster that has none.

    Return an empty string if some process holds the lease of every such cluster.
    """
    with context.database.read() as connection:
        names = queries.clusters_of_live(connection, ids)
    return for_clusters(
        context, names, f", or run `tracker wait {ids[0]}`" if len(ids) == 1 else ""
    )


def for_clusters(context: Context, clusters: Iterable[str], instead: str = "") -> str:
    """Return advice to start a daemon if one of these clusters has none, or else nothing."""
    with context.database.read() as connection:
        holders = leases.holders(connection)
    names = ", ".join(sorted(name for name in clusters if leases.for_cluster(name) not in holders))
    return names and f"No daemon is running for {names}; {START_A_DAEMON}{instead}."
