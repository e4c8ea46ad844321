"""Every row that any revision could hold arrives whole: at the head, and in PostgreSQL."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.support.server import Answer
from tests.support.site import eventually
from tests.support.world import Webhook
from tracker.store import schema
from tracker.store.database import Database

REVISIONS = sorted(file.name[:4] for file in schema.MIGRATIONS.glob("versions/[0-9]*.py"))
VIEWS = ("jobs", "history", "attempts", "effects")
MEANINGFUL = {
    **dict.fromkeys(("state", "to_state", "outcome"), "failed"),
    **dict.fromkeys(("reason", "wish_reason", "suspected"), "timeout"),
    **dict.fromkeys(("policy", "targets"), "{}"),
    **dict.fromkeys(("verdict", "report", "stage"), None),
    "from_state": "running",
    "status": "done",
    "wish": "cancel",
    "sharing": "user",
    "trouble": "stopped",
    "expires": 1.5,
    "spec": '{"name": "n", "argv": ["true"], "workdir": "/", "environment": "e:0"}',
    "labels": {"größe": "64 'a'"},
    "parameters": {"seed": "1", "lr": "0.10"},
}


def value(column, number):
    """Each column of each row has another, so that one in the wrong place shows."""
    if (column.table.name, column.name) == ("tracker_usage", "status"):
        return "recorded"
    if column.name in MEANINGFUL:
        return MEANINGFUL[column.name]
    if (column.primary_key and column.type.python_type is int) or column.foreign_keys:
        return number
    seed = number + 10 * list(column.table.columns).index(column)
    samples = {int: seed, bool: bool(number % 2), str: f"{column.name} é\n'{number}'"}
    samples[float] = seed + 0.5
    samples[datetime] = datetime(2026, 1, number, 1, 2, 3, seed, UTC)
    return number if column.name == "attempt" else samples[column.type.python_type]


def tables(connection):
    metadata = sa.MetaData()
    metadata.reflect(connection, only=lambda name, _: name.startswith("tracker_"))
    return metadata.sorted_tables


def contents(database, names):
    with database.read() as connection:
        rows = {
            name: connection.exec_driver_sql(f"SELECT * FROM {name} ORDER BY 1, 2")
            for name in names
        }
        return {name: [dict(row) for row in found.mappings()] for name, found in rows.items()}


@pytest.mark.parametrize("revision", REVISIONS[:-1])
def test_a_filled_database_is_upgraded_with_each_row_intact(site, database_setting, revision):
    site.env["TRACKER_DATABASE"] = database_setting
    location = database_setting if "://" in database_setting else Path(database_setting)
    with closing(Database(location)) as database:
        config = Config(attributes={"database": database})
        config.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(config, revision)
        with database.write() as connection:
            names = [*VIEWS, *(table.name for table in tables(connection))]
            for table in tables(connection):
                rows = [{column.name: value(column, n) for column in table.columns} for n in (1, 2)]
                connection.execute(table.insert(), rows)
        before = contents(database, names)
        site.run("db", "upgrade")
        after = contents(database, names)

    for name, rows in before.items():
        assert len(rows) == 2
        assert [{column: row[column] for column in rows[0]} for row in after[name]] == rows, name
    assert site.json("show", 2)["labels"] == MEANINGFUL["labels"]


@pytest.mark.sqlite
def test_a_copy_to_postgresql_is_whole_and_carries_on(site, postgres_url):
    with Webhook() as webhook:
        hook = {"kind": "webhook", "url": webhook.url, "states": ["finished"]}
        site.configure(settings={"reporters": {"hook": hook}}, here={"scheduler": "local"})
        webhook.fail(Answer(503, None, {"Retry-After": 1}))
        site.run("submit", "--wait", "--label", "size=groß", "--array", "0-1", "--", "true")
        held = site.submit("--key", "k", "--hold", "--after-ok", 1, "--", "true")
        site.run("submit", "--wait", "--", "false", status=1)
        site.run("db", "prune", "--older-than", "0s")  # Its id, the highest, must not come again.

        daemon = site.start("run")
        daemon.stderr.readline()
        assert "stop it, then copy" in site.run("db", "copy", postgres_url, status=1).stderr
        site.run("stop")
        before = [site.json("sql", f"SELECT * FROM {view} ORDER BY 1, 2") for view in VIEWS]
        assert "Copied 3 jobs" in site.run("db", "copy", postgres_url).stderr
        assert "is read-only" in site.run("submit", "--", "true", status=1).stderr
        assert len(site.json("list")) == 3
        (site.state / "tracker.db.moved").unlink()
        assert "has jobs already" in site.run("db", "copy", postgres_url, status=1).stderr

        site.env["TRACKER_DATABASE"] = postgres_url
        after = [site.json("sql", f"SELECT * FROM {view} ORDER BY 1, 2") for view in VIEWS]
        for job in (*before[0], *after[0]):  # The engines round a length differently.
            del job["queue_seconds"], job["run_seconds"]
        assert after == before
        assert site.submit("--key", "k", "--after-ok", 1, "--", "true") == held
        assert site.submit("--", "true") == 5
        webhook.clear_faults()
        site.run("release", held)
        site.start("run")
        eventually(lambda: {body["job"]["id"] for body in webhook.received} == {1, 2, 3, 5})
