"""The local scheduler, with real processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.site import eventually, is_alive

FAMILY = "(trap '' TERM; exec sleep 600) & echo $$ $! > pids.new; mv pids.new pids; wait"


@pytest.fixture
def site(site):
    site.configure(
        here={"scheduler": "local", "poll_interval": "0.2s", "max_running": 2, "kill_wait": "0.3s"}
    )
    return site


def start_family(site, **options):
    """A job whose child ignores SIGTERM. The pids are its wrapper's, its own, its child's."""
    job = site.api.submit(command=FAMILY, **options)
    site.api.run_once()
    site.until_exists("pids")
    pid, child = map(int, (site.folder / "pids").read_text().split())
    return job, (os.getpgid(pid), pid, child)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_cancel_ends_the_whole_process_group(site):
    job, pids = start_family(site)
    assert site.run("cancel", job.id).stderr == f"Job {job.id}: cancelled (user)\n"
    eventually(lambda: not any(map(is_alive, pids)))


def test_a_time_limit_holds_with_no_daemon(site):
    job, pids = start_family(site, time="2s")
    eventually(lambda: not any(map(is_alive, pids)))
    assert "ran out of time" in site.run("wait", job.id, status=125).stderr
    assert site.end(job) == ("failed", "timeout", None)


@pytest.mark.both_engines
def test_a_job_that_answers_its_time_limit_with_exit_0_has_failed(site):
    job = site.api.submit(command="trap 'exit 0' TERM; sleep 600 & wait", time="1s")
    assert site.end(site.api.wait(job)) == ("failed", "timeout", None)


def test_nothing_is_left_in_the_background_after_a_job(site):
    site.api.wait(site.api.submit(command="sleep 600 & echo $! > pid"))
    assert not is_alive(int((site.folder / "pid").read_text()))


@pytest.mark.both_engines
def test_only_so_many_run_at_once_and_the_queue_moves_with_no_daemon(site):
    script = "touch started.$TRACKER_JOB_ID; until [ -e go ]; do sleep 0.05; done"
    jobs = site.api.submit_many([{}] * 5, command=script)
    site.drive(jobs[1], "running")
    site.api.run_once()
    assert [job.state for job in site.api.list()] == ["running"] * 2 + ["submitted"] * 3
    assert "waiting for a slot" in site.run("show", jobs[2].id).stdout

    assert site.api.hold(jobs[2]).state == "held"
    assert site.api.cancel(jobs[3]).state == "cancelled"
    site.write("go", "")
    site.until_exists("started.5")
    assert sorted(path.suffix for path in site.folder.glob("started.*")) == [".1", ".2", ".5"]

    site.run("release", jobs[2].id)
    assert site.api.wait(jobs[2]).state == "finished"


def test_a_job_submitted_on_hold_waits_for_its_release(site):
    job = site.submit("--hold", "--", "touch", "ran")
    site.run("run", "--until-idle")
    assert site.end(job) == ("held", "user", None)
    assert not (site.folder / "ran").exists()
    site.run("release", job)
    site.run("wait", job)
    assert (site.folder / "ran").exists()


def test_what_cannot_be_held_or_released_says_why(site):
    job, _ = start_family(site)
    assert "it has started already" in site.run("hold", job.id, status=1).stderr
    site.run("cancel", job.id)
    assert "it has ended already" in site.run("release", job.id, status=1).stderr
    assert "cancelled" in site.run("cancel", job.id).stderr


def test_nothing_is_cancelled_unless_every_job_exists(site):
    job = site.submit("--", "true")
    assert "there is no job 99" in site.run("cancel", job, 99, status=1).stderr
    assert site.api.get(job).state == "pending"


@pytest.mark.both_engines
def test_a_job_can_still_be_cancelled_after_its_supervisor_died(site):
    job, pids = start_family(site)
    os.kill(parent_of(pids[0]), signal.SIGKILL)
    assert site.api.cancel(job).state == "cancelled"
    eventually(lambda: not any(map(is_alive, pids)))


def test_an_end_that_no_supervisor_saw_is_read_from_the_exit_file(site):
    job, (wrapper, _, child) = start_family(site)
    os.kill(parent_of(wrapper), signal.SIGKILL)
    os.kill(child, signal.SIGKILL)
    eventually(lambda: not is_alive(wrapper))
    assert site.end(site.api.wait(job)) == ("finished", None, 0)


@pytest.mark.both_engines
def test_a_job_that_went_down_with_its_host_is_lost_and_not_run_again(site):
    site.configure(here={"scheduler": "local", "poll_interval": "0.2s", "lost_after": "0.5s"})
    job, (wrapper, *_) = start_family(site)
    os.kill(parent_of(wrapper), signal.SIGKILL)
    os.killpg(wrapper, signal.SIGKILL)
    assert site.end(site.api.wait(job)) == ("failed", "lost", None)
    assert site.events(job).count("start") == 1


def test_an_output_file_that_cannot_be_opened_fails_the_job_with_the_cause(site):
    job = site.api.wait(site.api.submit(command="true", output="%j/out"))
    assert (job.state, job.reason) == ("failed", "rejected")
    assert "1/out: No such file" in job.detail


@pytest.mark.both_engines
def test_a_job_runs_on_its_own_host_though_another_has_the_lease(site):
    disguise = (
        "import tracker.system.processes as p; p.host_name = lambda: 'login2'; "
        "import tracker.__main__"
    )
    command = [sys.executable, "-c", disguise, "--config", site.config, "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as elsewhere:
        try:
            elsewhere.stderr.readline()
            job = site.submit("--", "true")
            assert "for a tracker to run on" in site.until(job, "submitted").detail
            site.run("wait", job)
        finally:
            elsewhere.terminate()
    assert site.json("show", job)["attempts"][0]["hosts"] == os.uname().nodename
