"""Going back to a backup, with `tracker db restore` or by hand, while real jobs and hooks run."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest

from tests.promises.installed import note, runs, wait_for
from tests.support.site import eventually, kill


@pytest.fixture
def site(site):
    site.env["SITE"] = str(site.folder)
    yield site
    site.write("go", "")


def start_daemon(site):
    daemon = site.start("run")
    while "started" not in daemon.stderr.readline():
        assert daemon.poll() is None
    return daemon


def by_hand(site):
    if url := site.database.get("database"):
        subprocess.run(["pg_restore", "--clean", f"--dbname={url}", "backup"], check=True)
    else:
        shutil.copy("backup", site.state / "tracker.db")


def by_command(site):
    said = site.run("db", "restore", "backup").stderr
    assert "4 jobs that had moved on" in said
    assert "1 job that had been submitted" in said


@pytest.mark.both_engines
@pytest.mark.parametrize("put_back", [by_hand, by_command])
def test_no_job_or_hook_runs_twice(site, put_back):
    job, slow = note("job"), wait_for("go")
    site.submit("--prepare", note("prepare"), "--cleanup", note("cleanup"), "--", "sh", "-c", job)
    site.submit("--", "sh", "-c", f"{job}; {slow}")
    site.submit("--prepare", f"{note('prepare')}; {slow}", "--", "sh", "-c", job)
    site.submit("--cleanup", f"{note('cleanup')}; {slow}", "--", "sh", "-c", job)
    site.run("db", "backup", "backup")
    daemon = start_daemon(site)
    site.submit("--", "sh", "-c", f"{job}; {slow}; exit 3")
    eventually(lambda: len(runs(site)) == 8)
    daemon.terminate()
    daemon.wait()
    before = runs(site)

    put_back(site)
    assert [job["id"] for job in site.json("list")] == [1, 2, 3, 4, 5]
    site.run("run", "--once")
    site.write("go", "")
    site.run("wait", 1, 2, 3, 4, 5, status=3)
    assert runs(site) == sorted([*before, "3 job"])
    assert [job["state"] for job in site.json("list")] == ["finished"] * 4 + ["failed"]
    assert site.submit("--", "true") == 6


@pytest.mark.sqlite
def test_a_backup_beside_an_old_wal_is_refused_until_it_is_restored_properly(site):
    site.submit("--", "true")
    site.run("db", "backup", "backup")
    daemon = start_daemon(site)
    site.run("submit", "--wait", "--array", "1-3", "--", "true")
    assert "stop it, then restore" in site.run("db", "restore", "backup", status=1).stderr
    kill(daemon)
    by_hand(site)
    assert "tracker.db-wal" in site.run("submit", "--", "true", status=1).stderr
    assert "tracker.db-wal" in site.run("doctor", status=1).stdout

    site.run("db", "restore", "backup")
    assert site.submit("--", "true") == 5
    with closing(sqlite3.connect(site.state / "tracker.db")) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.sqlite
def test_a_plain_copy_is_refused_beside_a_wal_that_would_damage_it_but_not_beside_its_own(site):
    file = site.state / "tracker.db"
    site.submit("--", "true")
    shutil.copy(file, "old")
    site.run("submit", "--array", "1-500", "--", "true")
    with closing(sqlite3.connect(file)) as raw:  # This keeps the WAL, as a crash would.
        raw.execute("SELECT * FROM tracker_jobs").fetchall()
        site.submit("--", "true")
        shutil.copy(f"{file}-wal", "wal")
        shutil.copy(file, "own")

    def put_back(copy):
        shutil.copy("wal", f"{file}-wal")
        shutil.copy(copy, file)

    put_back("old")
    assert "tracker.db-wal" in site.run("list", status=1).stderr
    assert file.read_bytes() == (site.folder / "old").read_bytes()
    put_back("own")
    assert site.submit("--", "true") == 503


@pytest.mark.sqlite
@pytest.mark.parametrize("mishap", ["deleted", "damaged", "replaced by a new one"])
def test_a_lost_file_is_restored_and_what_was_there_is_kept(site, mishap):
    file = site.state / "tracker.db"
    site.submit("--", "true")
    site.run("db", "backup", "backup")
    site.submit("--name", "later", "--", "true")
    file.write_text("junk" * 100) if mishap == "damaged" else file.unlink()
    if mishap == "replaced by a new one":
        assert "earlier database" in site.run("submit", "--array", "1-3", "--", "true").stderr
        assert site.run("list").stderr == ""
    site.run("db", "restore", "backup")
    assert site.json("show", 2)["name"] == "later"
    assert len(list(site.state.glob("*.bak"))) == (mishap != "deleted")
    assert site.submit("--", "true") == (4 if mishap == "replaced by a new one" else 3)


@pytest.mark.sqlite
def test_looking_at_a_backup_does_not_change_it(site):
    site.submit("--", "true")
    site.run("db", "backup", "backup")
    site.submit("--", "true")
    listed = site.run("list", "--csv", env={"TRACKER_DATABASE": "backup"}).stdout
    assert len(listed.splitlines()) == 2


@pytest.mark.sqlite
def test_a_backup_that_is_put_to_work_elsewhere_is_not_taken_for_a_stale_copy(site):
    site.submit("--", "touch", "ran")
    site.run("db", "backup", "moved.db")
    site.env["TRACKER_DATABASE"] = str(site.folder / "moved.db")
    daemon = start_daemon(site)
    site.until_exists("ran")
    kill(daemon)
    (site.folder / "moved.db").chmod(0o600)  # A checkpoint changes the file's time too.
    assert site.submit("--", "true") == 2


@pytest.mark.sqlite
def test_a_journal_that_cannot_be_examined_is_a_fault_and_ends_a_single_pass(site):
    site.submit("--group", "g", "--", "true")
    (file,) = site.state.glob("journal/*/*")
    file.unlink()
    file.symlink_to(file.name)
    assert "pass_failed" in site.run("run", "--once").stderr
    assert "move it away" in site.run("doctor", status=1).stdout
    file.unlink()
    site.run("wait", 1)


def test_a_bad_backup_changes_nothing(site):
    site.submit("--", "true")
    site.run("db", "backup", "backup")
    whole = (site.folder / "backup").read_bytes()
    other = b"SQLite format 3\0" if site.database else b"PGDMP"
    for content, status, words in (
        (b"", 2, "is not a backup"),
        (other, 2, "and the database is"),
        (whole[: len(whole) // 2], 1 if site.database else 2, "damaged|restore failed"),
    ):
        said = site.run("db", "restore", site.write("bad", content), status=status).stderr
        assert any(word in said for word in words.split("|")), said
    assert "does not exist" in site.run("db", "restore", "absent", status=2).stderr
    assert len(site.json("list")) == 1
    assert not list(site.state.glob("*.bak"))


@pytest.mark.sqlite
@pytest.mark.new_database
def test_an_archive_goes_into_another_schema_and_spares_other_tables(site, postgres_url):
    site.env["TRACKER_DATABASE"] = postgres_url
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE SCHEMA trk; CREATE TABLE mine AS SELECT 1 AS x")
        site.run("submit", "--name", "tab\\t.é", "--wait", "--", "true")
        original = site.json("show", 1)
        site.run("db", "backup", "backup")
        admin.execute("UPDATE mine SET x = 2")
        for options in ("", "?options=-c%20search_path%3Dtrk"):
            site.env["TRACKER_DATABASE"] = postgres_url + options
            site.run("db", "restore", "backup")
            assert site.json("show", 1) == original
        assert admin.execute("SELECT x, id FROM mine, trk.jobs").fetchall() == [(2, 1)]
