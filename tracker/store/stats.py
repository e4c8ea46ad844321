"""Tallies jobs as they stream out of the `jobs` view.

One query sees one moment, so the figures agree with each other while a daemon writes. SQLite has
no percentiles of its own, and this way both engines give the same.
"""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from tracker.core.request import JobFilter
from tracker.core.stats import JobStats
from tracker.store import queries

# Untyped, so that no time goes on converting each row's values.
_COLUMNS: list[sa.ColumnClause[Any]] = [
    sa.column(name) for name in ("cluster", "state", "reason", "queue_seconds", "run_seconds")
]
_BATCH = 2000


def by_cluster(connection: sa.Connection, wanted: JobFilter) -> dict[str, JobStats]:
    """In the order of their names."""
    query = queries.matching(connection, wanted).with_only_columns(
        *_COLUMNS, maintain_column_froms=True
    )
    tallies: defaultdict[str, JobStats] = defaultdict(JobStats)
    with connection.execute(query.execution_options(yield_per=_BATCH)) as rows:
        for batch in rows.partitions():
            for cluster, state, reason, waited, ran in batch:
                tally = tallies[cluster]
                tally.outcomes[state, reason] += 1
                tally.waits.add(waited)
                tally.runs.add(ran)
    return dict(sorted(tallies.items()))
