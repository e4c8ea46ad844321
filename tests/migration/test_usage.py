"""Runs from before usage was recorded get their rows, and no scheduler is asked about them."""

from contextlib import closing
from pathlib import Path

from alembic import command
from alembic.config import Config

from tests.support import bulk
from tracker.core.request import JobFilter
from tracker.store import schema, usage_queries
from tracker.store.database import Database


def test_each_run_that_had_ended_gets_a_row(database_setting):
    location = database_setting if "://" in database_setting else Path(database_setting)
    with closing(Database(location)) as database:
        config = Config(attributes={"database": database})
        config.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(config, "0010")
        bulk.fill(database, 18)  # Job 17 never started, and job 18 is running.
        with database.write() as connection:
            for change in (
                "outcome = 'finished', cpus = 2 WHERE job_id < 17",
                "runs = 0 WHERE job_id = 17",
                "runs = 3 WHERE job_id IN (1, 18)",
            ):
                connection.exec_driver_sql(f"UPDATE tracker_attempts SET {change}")
        schema.migrate(database)
        with database.read() as connection:
            runs = list(usage_queries.runs(connection, [1, 10, 17, 18]))
            assert not usage_queries.clusters_waited_for(connection, JobFilter())
    assert [(run.job_id, run.run, run.outcome, run.run_seconds) for run in runs] == [
        (1, 1, "requeued", None),
        (1, 2, "requeued", None),
        (1, 3, "finished", 0.002),
        (10, 1, "finished", 0.4),
        (18, 1, "requeued", None),
        (18, 2, "requeued", None),
    ]
    assert (runs[3].core_hours, runs[3].cpu_seconds) == (0.8 / 3600, None)
