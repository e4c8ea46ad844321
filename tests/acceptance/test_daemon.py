"""`tracker run` as a process."""

import re
import signal

import pytest

from tests.support.rig import FakeSlurm
from tests.support.site import is_alive

GATED = "echo ran >> runs; until [ -e go ]; do sleep 0.05; done"


def start_daemon(site):
    daemon = site.start("run")
    assert "action=started" in daemon.stderr.readline()
    return daemon


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_jobs_outlive_the_daemon_and_the_next_one_sees_them_end(
    site, database_setting, monkeypatch, number, status
):
    monkeypatch.setenv("TRACKER_DATABASE", database_setting)
    daemon = start_daemon(site)
    submitted = site.run("submit", "--", "sh", "-c", GATED)
    assert submitted.stderr == ""
    site.until(1, "running")
    daemon.send_signal(number)
    assert daemon.wait() == status

    site.write("go", "")
    log = site.run("run", "--until-idle").stderr
    assert site.end(1) == ("finished", None, 0)
    assert (site.folder / "runs").read_text() == "ran\n"
    assert "action=transition job=1 event=finish from=running to=finished exit_code=0" in log


@pytest.mark.real_exec
def test_each_transition_is_one_log_line(site):
    site.configure(settings={"log_file": "logs/tracker.log"}, here={"scheduler": "local"})
    job = site.submit("--", "true")
    stderr = site.run("run", "--until-idle").stderr
    assert re.findall(r"action=transition job=1 event=(\w+)", stderr) == site.events(job)
    assert (site.folder / "logs/tracker.log").read_text() == stderr


def test_detach_status_and_stop(site):
    assert site.json("status")["running"] is False
    try:
        site.run("run", "--detach")
        (daemon,) = site.json("status")["daemons"]
        assert f"pid {daemon['pid']}" in site.run("status").stdout
        for second in [["run", "--detach"]] + [["run"]] * (not site.database):
            assert "already running" in site.run(*second, status=1).stderr
        assert "lease_taken lease=cluster:here" in site.run("run", "--once").stderr
        site.run("submit", "--wait", "--", "true")
    finally:
        site.run("stop")
    assert not is_alive(daemon["pid"])
    assert "event=finish" in (site.state / "daemon.log").read_text()
    assert "No daemon" in site.run("stop").stderr


def test_new_work_and_cancels_do_not_wait_for_the_poll_interval(site):
    site.configure(here={"scheduler": "local", "poll_interval": "1h"})
    start_daemon(site)
    job = site.api.submit(command=GATED)
    site.until_exists("runs")
    assert site.api.cancel(job).state == "cancelled"


@pytest.mark.real_exec
def test_with_no_settings_a_daemon_takes_up_a_scheduler_when_it_is_first_used(site):
    site.env = {}
    daemon = start_daemon(site)
    assert site.run("submit", "--cluster", "local", "--", "true").stderr == ""
    assert any("event=finish" in line for line in daemon.stderr)
    assert [cluster["name"] for cluster in site.json("status")["clusters"]] == ["local"]


def test_with_a_daemon_no_command_waits_for_a_routine_poll(site):
    site.configure(here={"scheduler": "local", "poll_interval": "1h"})
    start_daemon(site)
    first = site.submit("--hold", "--", "true")
    second = site.submit("--hold", "--after-ok", first, "--", "true")
    assert site.api.release(second, timeout="1h").state == "pending"
    site.api.release(first)
    assert site.api.wait(second, timeout=60).state == "finished"


def test_one_pass_sees_a_job_through_the_handshake_and_passes_are_counted(site):
    slurm = FakeSlurm(site.folder)
    fast = {"poll_interval": "0.2s", "min_query_interval": "0s"}
    site.configure(hpc={"scheduler": "slurm", "commands": slurm.commands, **fast})
    job = site.submit("--", "true")
    site.run("run", "--once")
    assert site.api.get(job).state == "submitted"
    before = len(slurm.calls("squeue"))
    site.run("run", "--passes", 3)
    assert len(slurm.calls("squeue")) - before == 3


def test_a_cluster_that_hangs_holds_up_neither_another_nor_a_stop(site):
    hang = ["sh", "-c", f"echo $$ > {site.folder}/pid; exec sleep 600"]
    site.configure(
        hpc={"scheduler": "slurm", "commands": {"squeue": hang}, "command_timeout": "1h"},
        here={"scheduler": "local"},
    )
    daemon = start_daemon(site)
    site.run("submit", "--cluster", "here", "--wait", "--", "true")
    site.run("stop")
    assert daemon.wait() == 0
    assert not is_alive(int((site.folder / "pid").read_text()))


def test_a_cancel_during_an_outage_says_so_and_stays_on_record(site):
    slurm = FakeSlurm(site.folder)
    site.configure(hpc={"scheduler": "slurm", "commands": slurm.commands})
    job = site.submit("--", "true")
    site.run("run", "--once")
    slurm.fail("squeue", "slurm_load_jobs error: Unable to contact slurm controller")
    assert "stays on record" in site.run("cancel", "hpc:101", status=1).stderr
    assert site.json("status")["clusters"][0]["health"] == "unreachable"
    slurm.clear_faults()
    site.run("run", "--once")
    assert site.end(job) == ("cancelled", "user", None)


def test_jobs_of_a_cluster_that_is_no_longer_configured_are_pointed_out(site):
    job = site.submit("--", "true")
    site.configure(renamed={"scheduler": "local"})
    assert "cluster_not_configured cluster=here" in site.run("run", "--until-idle").stderr
    assert "'here' is not in the settings" in site.run("wait", job, status=2).stderr
