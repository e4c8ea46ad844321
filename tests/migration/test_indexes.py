"""An upgrade indexes and counts the jobs that are there already."""

from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from tests.support import bulk
from tracker.store import schema
from tracker.store.database import Database


def test_filters_and_statistics_know_the_old_jobs(site, database_setting):
    location = database_setting if "://" in database_setting else Path(database_setting)
    with closing(Database(location)) as database:
        with database.engine.connect() as connection, schema.begin_migration(connection):
            schema.apply_revisions(connection, "0014")
        bulk.fill(database, 6000)
        with database.write() as connection:
            values = """labels = '{"size": "64 µm"}', parameters = '{"lr": "0.10"}'"""
            connection.execute(sa.text(f"UPDATE tracker_jobs SET {values} WHERE id IN (7, 5999)"))
    site.env["TRACKER_DATABASE"] = database_setting
    site.run("db", "upgrade")

    for given in ("--label=size=64 µm", "--param=lr=0.10"):
        assert [job["id"] for job in site.json("list", given)] == [7, 5999]
    assert len(site.json("list", "--group=even")) == 3000
    assert site.json("stats") == site.json("stats", "--name=*")
    assert site.json("stats")["jobs"] == 6000
