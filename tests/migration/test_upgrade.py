"""The next release is played by a copy of this one with a further revision."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.site import ROOT
from tracker.store.database import Database

NEXT_REVISION = """
import os
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{head}"

def upgrade():
    op.add_column("tracker_jobs", sa.Column("colour", sa.String()))
    op.execute("UPDATE tracker_jobs SET name = name || '!'")
    if os.environ.get("DIE_HALF_WAY"):
        os.kill(os.getpid(), 9)
    if os.environ.get("LOSE_JOBS"):
        op.execute("DELETE FROM tracker_jobs")
    op.create_index("ix_tracker_jobs_colour", "tracker_jobs", ["colour"])
"""


@pytest.fixture
def used(site, database_setting):
    site.env["TRACKER_DATABASE"] = database_setting
    site.run("submit", "--name", "old", "--wait", "--", "true")
    return site


@pytest.fixture
def next_release(tmp_path):
    folder = tmp_path / "next"
    for name in ("tracker", "alembic"):
        shutil.copytree(ROOT / name, folder / name)
    versions = folder / "alembic" / "versions"
    head = max(file.name[:4] for file in versions.glob("[0-9]*.py"))
    (versions / "9000_colour.py").write_text(NEXT_REVISION.format(head=head))
    return {"PYTHONPATH": str(folder)}


def alembic(site, *arguments):
    command = [sys.executable, "-m", "alembic", *arguments]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | site.env, capture_output=True, text=True
    )


def test_alembic_works_in_the_checkout_and_the_revisions_match_the_tables(site, database_setting):
    site.env["TRACKER_DATABASE"] = database_setting
    assert site.json("db", "status")["status"] == "empty"
    for arguments in (["upgrade", "head"], ["check"]):
        done = alembic(site, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    assert site.json("db", "status")["status"] == "current"
    assert site.json("list") == []


@pytest.mark.real_exec
def test_many_first_uses_at_once_all_succeed(site, database_setting):
    site.env["TRACKER_DATABASE"] = database_setting
    processes = [site.start("submit", "--", "true") for _ in range(4)]
    assert sorted(process.communicate()[0] for process in processes) == ["1\n", "2\n", "3\n", "4\n"]


def test_an_older_database_is_refused_until_it_is_upgraded_even_through_a_kill(used, next_release):
    history = used.json("sql", "SELECT * FROM history")
    assert "run `tracker db upgrade`" in used.run("list", env=next_release, status=1).stderr

    used.run("db", "upgrade", env=next_release | {"DIE_HALF_WAY": "1"}, status=-signal.SIGKILL)
    assert used.json("show", 1)["name"] == "old"

    assert "to 9000" in used.run("db", "upgrade", env=next_release).stderr
    used.env |= next_release
    assert used.json("show", 1)["name"] == "old!"
    assert used.json("sql", "SELECT * FROM history") == history
    assert "up to date" in used.run("db", "upgrade").stderr


def test_a_newer_database_is_refused(used, next_release):
    used.run("db", "upgrade", env=next_release)
    for command in (["list"], ["run", "--once"], ["db", "upgrade"]):
        assert "newer release" in used.run(*command, status=1).stderr
    assert used.json("db", "status")["status"] == "newer"


def test_a_refused_file_is_untouched(site):
    file = site.folder / "newer.db"
    with closing(sqlite3.connect(file)) as raw:
        raw.executescript("CREATE TABLE alembic_version AS SELECT '9000' AS version_num")
    before = file.read_bytes()
    site.run("list", env={"TRACKER_DATABASE": str(file)}, status=1)
    assert file.read_bytes() == before


@pytest.mark.sqlite
def test_sqlite_is_backed_up_first_and_the_backup_opens_in_the_old_release(site, next_release):
    site.run("submit", "--name", "old", "--", "true")
    said = site.run("db", "upgrade", env=next_release).stderr
    (backup,) = site.state.glob("*.bak")
    assert str(backup) in said
    assert backup.stat().st_mode & 0o077 == 0
    site.env["TRACKER_DATABASE"] = str(backup)
    assert site.json("show", 1)["name"] == "old"


@pytest.mark.sqlite
def test_a_revision_that_orphans_rows_is_undone(site, next_release):
    site.run("submit", "--wait", "--", "true")
    failed = site.run("db", "upgrade", env=next_release | {"LOSE_JOBS": "1"}, status=1)
    assert "undone" in failed.stderr
    assert len(site.json("list")) == 1


def test_the_schema_is_not_changed_under_a_running_daemon(site, next_release):
    daemon = site.start("run")
    daemon.stderr.readline()
    assert f"pid {daemon.pid}" in site.run("db", "upgrade", env=next_release, status=1).stderr


FIRST_SCHEMAS_ROWS = """
    INSERT INTO tracker_jobs (version, source, key, name, cluster, owner, labels, spec, fingerprint,
        lane, state, attempt, wish_sent, deferrals, created_at, changed_at)
    VALUES (1, 'submit', 'k', 'true', 'here', 'ada', '{"a": "b"}',
        '{"name": "true", "argv": ["true"], "workdir": "/", "environment": "e:0"}',
        'bfe893c8cf49cc789d543ea0fbf17623', '', 'pending', 1, false, 0,
        '2026-01-01 10:00:00', '2026-01-01 10:00:00');
    INSERT INTO tracker_attempts (job_id, number, token, opened_at, realm, in_flight, runs)
    VALUES (1, 1, 'abababababababababab', '2026-01-01 10:00:00', '', false, 0)
"""


def test_a_job_from_the_first_schema_keeps_its_key_and_runs(site, database_setting):
    site.env["TRACKER_DATABASE"] = database_setting
    assert alembic(site, "upgrade", "0001").returncode == 0
    with (
        closing(
            Database(database_setting if "://" in database_setting else Path(database_setting))
        ) as database,
        database.write() as connection,
    ):
        for statement in FIRST_SCHEMAS_ROWS.split(";"):
            connection.exec_driver_sql(statement)
    (site.state / "environments").mkdir(parents=True)
    variables = '{"bases": {"all": {"PATH": "/bin"}}, "variants": [["all", []]]}'
    (site.state / "environments/e.json").write_text(variables)

    site.run("db", "upgrade")
    assert (
        site.submit("--key", "k", "--label", "a=b", "--workdir", "/", "--wait", "--", "true") == 1
    )
