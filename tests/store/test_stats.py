"""Tallies agree with the rows, and with percentiles that the database works out."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support import bulk
from tracker.core.request import JobFilter
from tracker.core.stats import JobStats
from tracker.store import queries, user_sql
from tracker.store.stats import by_cluster

FILTERS = [
    {},
    {"state": ["failed", "running"]},
    {"cluster": "pool", "group": "even"},
    {"since": datetime(2020, 1, 1, 12, tzinfo=UTC)},
]
RANKED = """
    SELECT cluster, min(seconds) FROM (
        SELECT cluster, {column} AS seconds,
            cume_dist() OVER (PARTITION BY cluster ORDER BY {column}) AS share
        FROM jobs WHERE {column} IS NOT NULL) AS ranked
    WHERE share >= {percent} / 100.0 GROUP BY cluster
"""


def tallies(database, **filters):
    with database.read() as connection:
        return by_cluster(connection, JobFilter(**filters))


def test_the_counts_are_those_of_the_jobs_that_list_finds(database):
    bulk.fill(database, 1000)
    for filters in FILTERS:
        with database.read() as connection:
            jobs = queries.find(connection, JobFilter(**filters))
        found = tallies(database, **filters)
        whole = JobStats.of_all(found.values())
        assert {name: it.jobs for name, it in found.items()} == Counter(j.cluster for j in jobs)
        assert Counter(whole.states) == Counter(job.state for job in jobs)
        assert whole.failures == Counter(job.reason for job in jobs if job.state == "failed")
        assert len(whole.waits) == sum(job.started_at is not None for job in jobs) > 0
        assert len(whole.runs) == sum(bool(job.started_at and job.ended_at) for job in jobs) > 0


def test_the_percentiles_are_those_that_sql_finds_by_ranking(database):
    bulk.fill(database, 5000)
    found = tallies(database)
    for column, times in (("queue_seconds", "waits"), ("run_seconds", "runs")):
        for percent in (50, 95):
            with user_sql.query(database, RANKED.format(column=column, percent=percent)) as rows:
                expected = dict(map(tuple, rows.values))
            ours = {name: getattr(it, times).percentile(percent) for name, it in found.items()}
            assert ours == pytest.approx(expected, rel=0.0005)
