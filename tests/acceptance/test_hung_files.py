"""No command waits for a file that hangs, and neither does any other job."""

import os
import subprocess
import sys

import pytest

from tests.support import file_faults
from tests.support.site import eventually

pytestmark = pytest.mark.sqlite


def test_commands_and_the_daemon_go_on_while_a_jobs_files_hang(site):
    site.configure(here={"scheduler": "local", "poll_interval": "0.2s", "file_timeout": "1s"})
    job = site.submit("--output", "out", "--", "sh", "-c", "until [ -e go ]; do sleep .1; done")
    daemon = site.start("run")
    site.until(job, "running")
    exit_file = eventually(lambda: next(site.state.glob(f"jobs/0/{job}/exit-*-0"), None))
    with file_faults.hang(f"{exit_file}0"), file_faults.hang(site.folder / "out"):
        assert "running" in site.run("show", job).stdout
        assert "out: the file system gave no answer" in site.run("logs", job, status=1).stderr
        site.write("go", "")
        site.run("wait", job)
        site.run("stop")
    assert (daemon.wait(60), site.end(job)) == (0, ("finished", None, 0))


def test_a_timeout_and_a_stop_do_not_wait_for_the_files_deadline(site):
    site.configure(here={"scheduler": "local", "file_timeout": "1h"})
    job = site.submit(site.write("job.sh", "true"))
    with file_faults.hang(next(site.state.glob("scripts/*/job.sh"))):
        assert "gave up waiting" in site.run("wait", "--timeout", "1s", job, status=124).stderr
        daemon = site.start("run")
        assert "action=started" in daemon.stderr.readline()
        site.run("stop")
    assert (daemon.wait(60), site.json("stuck")[0]["cause"]) == (0, "no_daemon")
    site.run("wait", job)


def test_a_worker_that_hangs_outside_any_deadline_does_not_keep_its_process_alive(site):
    program = """
import os, sys, tracker
from tracker.daemon import cluster_worker, pool
pool._STOP_SECONDS = 0
cluster_worker.submit_batch = lambda session: os.read(os.pipe()[0], 1)
with tracker.Tracker.open() as api:
    try:
        api.wait(api.submit(command="true"), timeout="1s")
    except tracker.WaitTimeoutError:
        sys.exit(7)
"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | site.env, timeout=100)
    assert done.returncode == 7
    assert site.json("status")["clusters"][0]["attended"] is False
