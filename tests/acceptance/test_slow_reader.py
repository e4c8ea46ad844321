"""A command whose output nobody reads, as under `less`, keeps nobody else waiting."""

import csv
import signal
import sqlite3
import tracemalloc
from contextlib import closing, redirect_stdout
from functools import partial

import pytest
from rich.console import Console

from tests.support.site import eventually
from tracker.cli import output, terminal
from tracker.cli.main import tracker
from tracker.system import spill

pytestmark = pytest.mark.sqlite
JOBS = 1200
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


def is_unlocked(site):
    """Return whether nobody is reading. Only then can the file leave WAL."""
    with closing(sqlite3.connect(site.state / "tracker.db", timeout=0)) as raw:
        raw.execute("CREATE TABLE IF NOT EXISTS mine (x)").execute("INSERT INTO mine VALUES (1)")
        raw.commit()
        return raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0


@pytest.mark.parametrize("command", [["sql", "SELECT * FROM jobs"], ["list"]], ids=["sql", "list"])
def test_unread_rows_hold_no_lock_and_all_arrive(site, command):
    site.api.submit(command="true", array=f"1-{JOBS}", name="x" * 200)
    process = site.start(*command, "--csv")
    header = process.stdout.readline()
    eventually(lambda: is_unlocked(site), timeout=20)
    assert process.poll() is None
    rows = csv.DictReader([header, *process.stdout])
    assert [int(row["id"]) for row in rows] == list(range(1, JOBS + 1))
    assert process.wait() == 0


def test_an_endless_query_ends_when_its_reader_does(site):
    process = site.start("sql", "--csv", NUMBERS + "SELECT i FROM n")
    assert [process.stdout.readline().strip() for _ in range(2)] == ["i", "1"]
    process.stdout.close()
    assert process.wait(60) == 128 + signal.SIGPIPE


def test_the_rows_before_an_error_are_printed(site):
    query = NUMBERS + "SELECT i, json(CASE WHEN i < 5 THEN '1' ELSE '{' END) FROM n"
    done = site.run("sql", "--csv", query, status=1)
    assert "2,1" in done.stdout.split()
    assert "malformed JSON" in done.stderr


def test_unread_output_of_a_job_does_not_keep_a_lease(site):
    process = site.start("submit", "--follow", "--", "sh", "-c", "seq 100000; sleep 0.5")
    assert process.stdout.readline() == "1\n"
    site.until(1, "finished")
    eventually(lambda: not site.json("sql", "SELECT name FROM tracker_leases"), timeout=20)
    assert process.poll() is None
    assert process.stdout.read().split() == list(map(str, range(1, 100_001)))


def test_a_limit_keeps_the_newest_jobs_in_order(site):
    site.api.submit(command="true", array=f"1-{JOBS}")
    for limit in (3, JOBS - 1, JOBS + 1):
        listed = [job["id"] for job in site.json("list", "--limit", limit)]
        assert listed == list(range(1, JOBS + 1))[-limit:]


@pytest.mark.parametrize("width", [30, 200])
def test_a_table_that_is_printed_in_parts_looks_like_a_whole_one(capsys, monkeypatch, width):
    monkeypatch.setattr(terminal, "console", partial(Console, width=width))
    monkeypatch.setattr(output, "is_for_a_terminal", lambda: True)
    rows = [(10**n, "two words " * (n % 5), "x" * (n % 7)) for n in range(9)]
    printed = []
    for batch in (2, 500):
        monkeypatch.setattr(spill, "BATCH", batch)
        output.print_table(("number", "text", "more"), rows, right=["number"], flexible=["text"])
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]


def test_memory_does_not_grow_with_a_list(site, monkeypatch):
    def peak():
        with (site.folder / "out").open("w") as file, redirect_stdout(file):
            tracemalloc.start()
            tracker(["--config", str(site.config), "list", "--csv"], standalone_mode=False)
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return most

    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr("tracker.system.log.to_stderr", lambda level: None)
    site.api.submit(command="true", array="1-1000")
    small = min(peak(), peak())
    site.api.submit(command="true", array="1-3000")
    assert peak() < 1.5 * small
