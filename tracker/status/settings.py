"""This module gathers the reasons why the tracker does not work as its settings say."""

from collections.abc import Iterator

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.settings_problem import SettingsProblem
from tracker.reconfigure.locations import cluster_problem, state_folder_problem
from tracker.store import leases, locations, queries


def problems(context: Context) -> list[SettingsProblem]:
    """Return what this process, the daemons and the clusters' workers have found."""
    with context.database.read() as connection:
        found = [problem for problem in _find(context, connection) if problem]
    # Several processes may find the same thing, each in its own words. The daemon's come first.
    distinct: dict[tuple[str, str | None], SettingsProblem] = {}
    for problem in found:
        distinct.setdefault((problem.cause, problem.cluster), problem)
    return list(distinct.values())


def _find(context: Context, connection: sa.Connection) -> Iterator[SettingsProblem | None]:
    stored, holders = locations.problems(connection), leases.holders(connection)
    yield from (stored.get(holder.id) for holder in holders.values())
    yield context.settings_problem
    yield state_folder_problem(connection, context.config.state_dir)
    for name, counts in sorted(queries.live_counts(connection).items()):
        lease, cluster = leases.for_cluster(name), context.clusters.get(name)
        if lease in holders:  # Its holder may have other settings than ours.
            yield stored.get(lease)
        elif cluster:
            # The variables that count are those of the process that will work on the cluster.
            yield stored.get(lease) or cluster_problem(connection, cluster, with_variables=False)
        else:
            words = f"nobody is tracking the live jobs of {name} ({counts.total()})"
            step = f"put [clusters.{name}] back in the settings"
            yield SettingsProblem("no_daemon", words, step, cluster=name)
