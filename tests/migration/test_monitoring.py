"""Revision 0006, on a database that was in use before it."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tracker.store import components, schema
from tracker.store.database import Database

POLLED = """
    INSERT INTO tracker_clusters (name, nudges, polled_at, reached_at)
    VALUES ('here', 0, '2026-01-01 10:00:00', '2026-01-01 10:00:00')
"""


def test_health_is_kept_and_the_next_poll_gives_it_a_duration(site, database_setting):
    site.env["TRACKER_DATABASE"] = database_setting
    location = database_setting if "://" in database_setting else Path(database_setting)
    with closing(Database(location)) as database:
        config = Config(attributes={"database": database})
        config.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(config, "0005")
        with database.write() as connection:
            connection.exec_driver_sql(POLLED)

        site.run("db", "upgrade")
        with database.read() as connection:
            health = components.health_of(connection, "here")
            indexes = sa.inspect(connection).get_indexes("tracker_jobs")
    assert (health.word, health.poll_seconds) == ("ok", None)
    assert "ix_tracker_jobs_ended" in [index["name"] for index in indexes]
    site.run("run", "--once")
    assert site.json("status")["clusters"][0]["poll_seconds"] > 0
