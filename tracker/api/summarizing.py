"""This module has the methods of `Tracker` that return tables of figures."""

from typing import Unpack

from tracker.api.base import Base
from tracker.api.options import Filters
from tracker.api.rows import Rows
from tracker.core.public import Stats
from tracker.core.request import JobFilter
from tracker.core.stats import JobStats


class Summarizing(Base):
    def stats(self, *, combined: bool = False, **filters: Unpack[Filters]) -> list[Stats]:
        """Return the statistics of the jobs that match the filters, for each cluster that has any.

        With `combined`, the list has one entry for all the clusters together.
        """
        from tracker.store.stats import by_cluster

        job_filter = JobFilter.parse(filters, self._context.now)
        with self._context.database.read() as connection:
            clusters = by_cluster(connection, job_filter)
        if combined:
            return [JobStats.of_all(clusters.values()).summary(None)]
        return [stats.summary(name) for name, stats in clusters.items()]

    def sql(self, query: str) -> Rows:
        """Run one read-only query on the views, and return a dict for each row.

        Times are `datetime` values in UTC, and labels and parameters are dicts, on both databases.
        """
        from tracker.engine import collect_usage
        from tracker.store import user_sql

        collect_usage.catch_up_for_query(self._context, query)
        with user_sql.query(self._context.database, query) as rows:
            names = rows.unique_columns
            return Rows(names, (dict(zip(names, row, strict=True)) for row in rows.values))
