"""Collects statistics from jobs as they stream out of the `jobs` view.

One query sees one moment, so the figures agree with each other even while a daemon writes. SQLite
cannot compute percentiles, and computing them here gives the same result on both databases.
"""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from tracker.core.request import JobFilter
from tracker.core.stats import JobStats
from tracker.store import queries

# The columns have no types, so that no time is spent on converting each row's values.
_COLUMNS: list[sa.ColumnClause[Any]] = [
    sa.column(name) for name in ("cluster", "state", "reason", "queue_seconds", "run_seconds")
]
_BATCH = 2000


def by_cluster(connection: sa.Connection, wanted: JobFilter) -> dict[str, JobStats]:
    """Return the statistics of the matching jobs for each cluster, in order of name."""
    query = queries.matching(connection, wanted).with_only_columns(
        *_COLUMNS, maintain_column_froms=True
    )
    by_name: defaultdict[str, JobStats] = defaultdict(JobStats)
    with connection.execute(query.execution_options(yield_per=_BATCH)) as rows:
        for batch in rows.partitions():
            for cluster, state, reason, waited, ran in batch:
                stats = by_name[cluster]
                stats.outcomes[state, reason] += 1
                stats.waits.add(waited)
                stats.runs.add(ran)
    return dict(sorted(by_name.items()))
