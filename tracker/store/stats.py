"""Collects statistics, from the totals or from the jobs as they stream out of the `jobs` view.

Either way, one query sees one moment, so the figures agree with each other even while a daemon
writes. SQLite cannot compute percentiles, and computing them here suits both databases.
"""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.request import JobFilter
from tracker.core.stats import JobStats
from tracker.store import bulk, queries, totals
from tracker.store.live import IS_VISIBLE
from tracker.store.tables import StoredJob, StoredTotal

_BATCH = 2000
_STATE = sa.type_coerce(StoredJob.state, sa.String())


def by_cluster(connection: sa.Connection, wanted: JobFilter) -> dict[str, JobStats]:
    """Return the statistics of the matching jobs for each cluster, in order of name."""
    is_about_all = wanted.conditions <= {"cluster"}
    found = _of_all(connection, wanted.cluster) if is_about_all else _of_some(connection, wanted)
    return dict(sorted(found.items()))


def _of_all(connection: sa.Connection, only: str | None) -> dict[str, JobStats]:
    """Read the totals, together with the states of the live jobs, which an index has."""
    stored = select(StoredTotal.cluster, StoredTotal.measure, StoredTotal.seconds, StoredTotal.jobs)
    live: sa.Select[*tuple[Any, ...]] = sa.select(
        col(StoredJob.cluster), _STATE, sa.literal_column("0.0", sa.Double()), sa.func.count()
    )
    live = live.where(col(StoredJob.ended_at).is_(None), IS_VISIBLE)
    stored = stored.where(StoredTotal.jobs > 0)
    if only is not None:
        stored, live = stored.filter_by(cluster=only), live.where(col(StoredJob.cluster) == only)
    by_name: defaultdict[str, JobStats] = defaultdict(JobStats)
    query: sa.Executable = sa.union_all(
        stored, live.group_by(col(StoredJob.cluster), col(StoredJob.state))
    )
    for rows in bulk.select(connection, query):
        for cluster, measure, seconds, jobs in rows:
            if measure == totals.QUEUE:
                by_name[cluster].waits.add_rounded(seconds, jobs)
            elif measure == totals.RUN:
                by_name[cluster].runs.add_rounded(seconds, jobs)
            else:
                state, _, reason = measure.partition(":")
                by_name[cluster].outcomes[state, reason or None] += jobs
    return by_name


def _of_some(connection: sa.Connection, wanted: JobFilter) -> dict[str, JobStats]:
    # The columns have no types, so that no time is spent on converting each row's values.
    query: sa.Select[*tuple[Any, ...]] = queries.matching(connection, wanted).with_only_columns(
        *map(sa.column, totals.COLUMNS), maintain_column_froms=True
    )
    by_name: defaultdict[str, JobStats] = defaultdict(JobStats)
    with connection.execute(query.execution_options(yield_per=_BATCH)) as rows:
        for batch in rows.partitions():
            for cluster, state, reason, waited, ran in batch:
                stats = by_name[cluster]
                stats.outcomes[state, reason] += 1
                stats.waits.add(waited)
                stats.runs.add(ran)
    return by_name
