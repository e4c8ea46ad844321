"""What goes wrong with the host itself: a clear message, nothing lost, and recovery by itself."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from tests.support import sandboxes
from tests.support.server import Answer
from tests.support.site import eventually, is_alive
from tests.support.world import Webhook
from tracker.daemon.clock import ClockWatch
from tracker.daemon.pool import WorkerPool
from tracker.store import database, leases
from tracker.store.database import DatabaseError
from tracker.system import shell

pytestmark = pytest.mark.sqlite

UNTIL_TOLD = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def small_disk(site):
    """The state folder is on it."""
    site.state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", site.state]
    if subprocess.run(mount, capture_output=True).returncode:
        sandboxes.unavailable("a small file system cannot be mounted without root")
    yield site.state
    subprocess.run(["umount", "--lazy", site.state], check=True)


def test_a_full_disk(site, small_disk):
    log = {"log_file": small_disk / "daemon.log"}
    site.configure(
        settings=log, here={"scheduler": "local", "poll_interval": "0.2s", "max_running": 1}
    )
    daemon = site.start("run")
    jobs = [site.submit("--", "sh", "-c", UNTIL_TOLD) for _ in range(2)]
    site.until(jobs[0], "running")
    site.until(jobs[1], "submitted")

    with suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(os.urandom(4096))
    assert re.search("No space left|is full", site.run("submit", "--", "true", status=1).stderr)
    site.write("go", "")
    pid = int(site.api.get(jobs[0]).detail.removeprefix("pid "))
    eventually(lambda: not is_alive(pid))  # It ends with no room for its exit file.
    said = next(line for line in daemon.stderr if "make room" in line or "Traceback" in line)
    assert "cannot use the database" in said

    (small_disk / "ballast").unlink()
    assert [job.state for job in site.api.wait(jobs, timeout="2m")] == ["finished"] * 2
    assert len(site.api.list()) == 2
    assert (site.folder / "runs").read_text() == "ran\n" * 2
    daemon.terminate()
    assert "Traceback" not in daemon.stderr.read()


def test_a_locked_database_is_waited_for_and_then_named(site, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0.2)
    job = site.api.submit(command="true")
    with closing(sqlite3.connect(site.state / "tracker.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert site.json("list")[0]["id"] == job.id
        with pytest.raises(DatabaseError, match="another process has been writing"):
            site.api.submit(command="true")
        patient = site.start("submit", "--", "true")
        eventually(lambda: len(list(site.state.glob("environments/*.json"))) > 1)
    assert patient.communicate()[0] == "2\n"


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_database_is_named_and_left_as_it_is(site, offset):
    site.run("submit", "--wait", "--", "true")
    file = site.state / "tracker.db"
    content = file.read_bytes()
    file.write_bytes(damaged := content[:offset] + b"\xa5" * (len(content) - offset))
    for command in (["list"], ["submit", "--", "true"], ["run", "--once"], ["db", "upgrade"]):
        assert "it is damaged; restore a backup" in site.run(*command, status=1).stderr
    assert "damaged" in site.run("doctor", status=1).stdout
    assert file.read_bytes() == damaged


@pytest.mark.both_engines
def test_a_clock_that_jumps_ahead_makes_no_job_lost(rig):
    watch, job = ClockWatch(rig.context), rig.running()
    rig.slurm.purge()
    rig.poll()
    watch.check()
    rig.advance(86400)
    assert watch.check()
    rig.poll(1)
    assert rig.where(job) == ("running", None)
    rig.slurm.account("COMPLETED")
    rig.poll(1)
    assert rig.where(job) == ("finished", None)


@pytest.mark.both_engines
def test_a_clock_that_was_set_back_while_no_daemon_ran_leaves_no_job_waiting_for_it(rig):
    rig.slurm.fail("sbatch", "sbatch: error: Batch job submission failed: Slurm is in standby mode")
    job = rig.submit()
    rig.poll()
    rig.slurm.clear_faults()
    rig.now -= timedelta(days=365)
    assert not ClockWatch(rig.context).check()  # Not while another daemon is at work.
    leases.give_back(rig.database, rig.admission_lease.holder)
    assert ClockWatch(rig.context).check()
    rig.restart()
    rig.poll()
    assert rig.where(job) == ("submitted", None)


@pytest.mark.both_engines
def test_a_running_daemon_does_not_wait_out_a_pause_by_a_clock_that_was_set_back(rig):
    with Webhook() as webhook:
        rig.reconfigure(reporters={"hook": {"kind": "webhook", "url": webhook.url}})
        webhook.fail(Answer(503), times=1)
        rig.ask("cancel", rig.submit())
        with WorkerPool(rig.context, "daemon", cluster_names=()) as pool:
            eventually(lambda: pool.tick() or (webhook.requests and pool.has_reported))
            rig.now -= timedelta(days=365)
            eventually(lambda: pool.tick() or webhook.received)


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("command", "words"), [(["sleep", "600"], "no answer within"), (["yes"], "printed more than")]
)
def test_a_command_that_hangs_or_prints_without_end_changes_no_job(
    rig, monkeypatch, command, words
):
    job = rig.running()
    monkeypatch.setattr(shell, "MAX_OUTPUT", 2**20)
    with monkeypatch.context() as patch:
        cluster = rig.context.clusters["hpc"]
        broken = shell.Shell(timedelta(seconds=0.3 if "sleep" in command else 60))
        patch.setattr(cluster.host, "run", lambda _, **options: broken.run(command, **options))
        rig.poll(3600)
    assert (rig.where(job), words in rig.health().error) == (("running", None), True)
    rig.poll(3600)
    assert rig.health().error is None


def test_an_input_without_end_is_refused_at_its_limit(site):
    for arguments in (["--config", "/dev/zero", "list"], ["submit", "--from", "/dev/zero"]):
        assert "is larger than" in site.run(*arguments, status=2).stderr
    assert "not a script" in site.run("submit", "/dev/zero", status=2).stderr
    hook = {"kind": "webhook", "url_file": str(site.write("url", "x" * 2**17))}
    site.configure(settings={"reporters": {"hook": hook}}, here={"scheduler": "local"})
    assert "is larger than 64 KB" in site.run("doctor", status=1).stdout


@pytest.mark.both_engines
def test_twenty_commands_that_wait_at_once_with_no_daemon(site, database_setting):
    site.env["TRACKER_DATABASE"] = database_setting
    script = "echo $0 >> runs; exit $0"
    waiting = [site.start("submit", "--wait", "--", "sh", "-c", script, n) for n in range(20)]
    said = [process.communicate(timeout=200)[1] for process in waiting]
    assert [process.returncode for process in waiting] == list(range(20)), said
    assert sorted(map(int, (site.folder / "runs").read_text().split())) == list(range(20))
