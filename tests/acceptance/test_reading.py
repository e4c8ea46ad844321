"""What the commands print."""

import csv
import io
import re
import subprocess
import sys

import pytest

from tests.support.terminal import converse


def test_a_job_is_the_same_object_in_list_show_and_sql(site):
    job = site.submit("--label", "a=b", "--wait", "--", "false", status=1)
    (listed,) = site.json("list")
    shown = site.json("show", "here:1")
    assert site.json("sql", "SELECT * FROM jobs") == [listed]
    assert shown.items() >= listed.items()
    assert (listed["id"], listed["labels"], listed["native_id"]) == (job, {"a": "b"}, "1")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", listed["ended_at"])
    for view in ("history", "attempts", "effects"):
        assert shown[view] == site.json("sql", f"SELECT * FROM {view}")
    assert shown["why"] == "It exited with 1."


def test_a_table_shows_the_latest_and_json_shows_all(site):
    site.api.submit_many([{}] * 60, command="true")
    table = site.run("list")
    assert [line.split()[0] for line in table.stdout.splitlines()] == [
        "ID",
        *map(str, range(11, 61)),
    ]
    assert "--limit 0" in table.stderr
    assert (
        len(site.json("list")) == len(site.run("list", "--limit", 0).stdout.splitlines()) - 1 == 60
    )


@pytest.mark.both_engines
def test_a_jobs_text_is_neither_markup_nor_a_formula_nor_a_terminal_command(site):
    job = site.submit("--name", "=[bold]x[/]", "--", "echo", "\x1b[2J")
    assert "=[bold]x[/]" in site.run("list").stdout
    assert r"\x1b[2J" in site.run("show", job).stdout
    (row,) = csv.DictReader(io.StringIO(site.run("list", "--csv").stdout))
    assert row["name"] == "'=[bold]x[/]"
    assert site.run("sql", "--csv", "SELECT -1 AS n").stdout.split() == ["n", "-1"]


@pytest.mark.both_engines
def test_columns_with_one_name_are_both_kept(site):
    assert site.json("sql", "SELECT 1 AS id, 2 AS id") == [{"id": 1, "id_2": 2}]


def test_show_and_logs_say_why_a_job_has_not_run(site):
    job = site.submit("--", "true")
    assert "No daemon is running for here" in site.run("show", job).stdout
    assert "waits to be submitted" in site.run("logs", job).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["show", "7"], 1, "there is no job 7"),
        (["show", "9" * 40], 1, "there is no job"),
        (["show", "here:7"], 1, "there is no job here:7"),
        (["logs", "seven"], 2, "CLUSTER:NATIVE_ID"),
        (["wait", "7"], 125, "there is no job 7"),
        (["list", "--state", "runing"], 2, "did you mean 'running'"),
        (["sql", "DELETE FROM tracker_jobs"], 1, "read-only"),
    ],
)
def test_mistakes(site, arguments, status, message):
    failed = site.run(*arguments, status=status)
    assert message in failed.stderr
    assert failed.stdout == ""


@pytest.mark.both_engines
def test_a_damaged_database_is_named(site):
    file = site.write("broken.db", "not a database" * 100)
    failed = site.run("list", env={"TRACKER_DATABASE": str(file)}, status=1)
    assert f"cannot use the database {file}" in failed.stderr


def test_a_password_is_never_shown(site, postgres_url):
    password = re.search(r":(\w+)@", postgres_url)[1]
    for url, status in ((postgres_url, 0), (f"{postgres_url}_absent", 1)):
        for command in (["db", "status"], ["run", "--once"], ["status", "--json"]):
            done = site.run(*command, env={"TRACKER_DATABASE": url}, status=status)
            assert "postgresql://postgres@127.0.0.1" in done.stdout + done.stderr
            assert password not in done.stdout + done.stderr


def test_wait_shows_progress_on_a_terminal(site):
    site.api.submit_many([{"command": "true"}, {"command": "true"}])
    status, shown = converse(
        lambda terminal: site.start("wait", 1, 2, stderr=terminal, env={"TERM": "xterm"})
    )
    assert status == 0
    assert "0/2" in shown
    assert "2 pending" in shown


def test_help_does_not_import_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "tracker", "submit", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " click\n" in imports
    assert not re.search("sqlalchemy|flask|pydantic|apscheduler|rich", imports)


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("command", "also_unneeded"),
    [
        ("submit --cluster=local -- true", "transitions"),
        ("list", "transitions|tracker.schedulers"),
        ("stats --json", "transitions|tracker.schedulers"),
        ("show 1", "tracker.api"),
        ("logs 1", "tracker.api"),
    ],
)
def test_storing_or_reading_a_job_imports_only_what_it_needs(site, command, also_unneeded):
    site.configure()  # Without clusters in the settings, there is one for every scheduler.
    site.run("submit", "--cluster=local", "--wait", "--", "true")
    done = site.run(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    unneeded = "alembic|requests|apscheduler|rich|sqlalchemy.dialects.postgresql|tracker.daemon"
    unneeded += r"|tracker.schedulers.(?:slurm.queries|htcondor\S*|pbs\S*)"
    assert " sqlmodel\n" in done.stderr
    assert re.findall(rf" ({unneeded}|{also_unneeded})\n", done.stderr) == []
