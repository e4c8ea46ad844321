"""This module fills a database with any number of made-up jobs, using SQL for both engines."""

import sqlalchemy as sa

from tracker.store import ids, schema, terms, totals
from tracker.store.database import is_sqlite

_JOBS = """
    INSERT INTO tracker_jobs (
        id, version, source, name, cluster, group_name, owner, labels, spec, fingerprint, lane,
        state, reason, attempt, wish_sent, deferrals, created_at, changed_at, started_at, ended_at)
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)
    SELECT n, 1, 'submit', 'made-up',
        CASE n % 7 WHEN 0 THEN 'desk' WHEN 1 THEN 'pool' WHEN 2 THEN 'pool' ELSE 'hpc' END,
        CASE n % 2 WHEN 0 THEN 'even' END, 'someone', '{{}}', '{{}}', '', '',
        CASE WHEN n % 20 < 14 THEN 'finished' WHEN n % 20 < 17 THEN 'failed'
             WHEN n % 20 = 17 THEN 'cancelled' WHEN n % 20 = 18 THEN 'running' ELSE 'submitted' END,
        CASE n % 20 WHEN 14 THEN 'timeout' WHEN 15 THEN 'exit_code' WHEN 16 THEN 'exit_code'
             WHEN 17 THEN 'user' END,
        1, false, 0, {created}, {created},
        CASE WHEN n % 20 NOT IN (17, 19) THEN {started} END,
        CASE WHEN n % 20 < 18 THEN {ended} END
    FROM numbers
"""
_ATTEMPTS = """
    INSERT INTO tracker_attempts (
        job_id, number, token, opened_at, realm, native_id, in_flight, submitted_at, runs,
        started_at, ended_at)
    SELECT id, 1, 'token-' || id, created_at, '', id, false, created_at, 1, started_at, ended_at
    FROM tracker_jobs
"""
_USAGE = """
    INSERT INTO tracker_usage (
        job_id, attempt, run, cluster, account, outcome, reason, status, tries, run_seconds,
        cpu_seconds, max_rss_bytes, nodes, cpus, requested_memory_bytes, time_limit_seconds)
    SELECT id, 1, 1, cluster, CASE id % 3 WHEN 0 THEN 'physics' ELSE 'biology' END, state, reason,
        'recorded', 0, CASE reason WHEN 'timeout' THEN 14400 ELSE 600 + id * 37 % 1681 END,
        1900 + id * 53 % 499, CAST(1400 + id * 29 % 751 AS bigint) * 1048576, 1, 4,
        CAST(16384 AS bigint) * 1048576, 14400
    FROM tracker_jobs WHERE started_at IS NOT NULL AND ended_at IS NOT NULL
"""


def fill(database, count):
    """Insert one job for each minute from the start of 2020.

    The queue times and run times are skewed, and are whole milliseconds.
    """
    created = "n * 60.0"
    started = f"{created} + (n % 997) * (n % 1009) / 1000.0"
    ended = f"{started} + (n % 9973) * (n % 101) * (n % 7 + 1) / 1000.0"
    with database.write(patient=True) as connection:
        moment = (
            "strftime('%Y-%m-%d %H:%M:%f000', 1577836800 + {}, 'unixepoch')"
            if is_sqlite(connection)
            else "to_timestamp(1577836800 + {})"
        ).format
        jobs = _JOBS.format(created=moment(created), started=moment(started), ended=moment(ended))
        connection.execute(sa.text(jobs), {"count": count})
        connection.execute(sa.text(_ATTEMPTS))
        ids.skip_to(connection, {"tracker_jobs": count})
        if schema.revisions_at(schema.current_revision(connection)).standing == "current":
            terms.add(connection, terms.stored(connection, range(1, count + 1)))
            totals.recount(connection)


def add_usage(database):
    """Give each job that has ended a run with figures. All asked for 4 CPUs, 16G and 4h."""
    with database.write(patient=True) as connection:
        connection.execute(sa.text(_USAGE))
