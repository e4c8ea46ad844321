"""doctor, backup and prune."""

import json
import subprocess

import psycopg
import pytest

from tests.support.rig import FakeSlurm

pytestmark = pytest.mark.new_database


def faults(site, status=1, **options):
    findings = json.loads(site.run("doctor", "--json", status=status, **options).stdout)
    assert all(finding["fix"] for finding in findings if finding["status"] != "ok")
    return {f["check"]: f"{f['detail']} {f['fix']}" for f in findings if f["status"] == "fault"}


@pytest.mark.real_exec
def test_the_doctor_finds_nothing_wrong_with_a_new_installation_and_creates_nothing(site):
    assert faults(site, status=0) == {}
    assert not site.state.exists()


def test_the_doctor_names_each_fault_and_its_fix(site):
    slurm = FakeSlurm(site.folder)
    slurm.fail("sacct", "sacct: error: Problem talking to the database")
    site.configure(
        settings={"database": site.write("broken.db", "junk" * 100), "state_dir": "tracker.toml/x"},
        hpc={"scheduler": "slurm", "commands": slurm.commands},
        moved={"scheduler": "slurm", "commands": {"sbatch": "/opt/absent/sbatch"}},
        here={"scheduler": "local"},
    )
    found = faults(site)
    assert list(found) == ["state folder", "database", "cluster hpc", "cluster moved"]
    assert "accounting = false" in found["cluster hpc"]
    assert "clusters.moved.commands.sbatch" in found["cluster moved"]
    site.write("tracker.toml", "stat_dir = 'x'")
    assert "did you mean 'state_dir'" in faults(site)["settings"]


def test_the_doctor_looks_at_the_pages_token_and_at_who_can_read_a_secret(site):
    token = site.folder / "token"
    site.configure(settings={"web": {"token_file": str(token)}}, here={"scheduler": "local"})
    assert "No such file" in faults(site)["status page"]
    token.write_text("x" * 16)
    for mode, is_warned in ((0o644, True), (0o600, False)):
        token.chmod(mode)
        assert (f"chmod 600 {token}" in site.run("doctor", "--json").stdout) is is_warned


@pytest.mark.sqlite
def test_a_backup_taken_beside_a_daemon_opens_whole(site):
    site.start("run").stderr.readline()
    site.run("submit", "--wait", "--", "true")
    site.run("db", "backup", "copy.db")
    assert "exists already" in site.run("db", "backup", "copy.db", status=2).stderr
    original = site.json("show", 1)
    site.env["TRACKER_DATABASE"] = "copy.db"
    assert site.json("show", 1) == original
    assert (site.folder / "copy.db").stat().st_mode & 0o077 == 0


def test_a_backup_of_postgresql_restores(site, postgres_url):
    site.env["TRACKER_DATABASE"] = postgres_url
    site.run("submit", "--wait", "--", "true")
    original = site.json("show", 1)
    site.run("db", "backup", "copy.dump")
    with psycopg.connect(postgres_url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    subprocess.run(["pg_restore", f"--dbname={postgres_url}", "copy.dump"], check=True)
    assert site.json("show", 1) == original


def test_prune_leaves_nothing_of_a_job_in_the_state_folder(site):
    site.run("submit", "--array", "0-1", "--wait", "--", "true")
    assert "Deleted 0 jobs" in site.run("db", "prune", "--older-than", "90d").stderr
    assert "Deleted 2 jobs" in site.run("db", "prune", "--older-than", "0s").stderr
    left = ("jobs/*/*", "environments/*", "local/*/*/ended/*")
    assert [path for pattern in left for path in site.state.glob(pattern)] == []
