"""Result checks in each kind of process that does the work."""

import os
import time

import pytest

from tests.support.site import eventually


@pytest.fixture(autouse=True)
def _with_no_grace(site):
    site.configure(here={"scheduler": "local", "poll_interval": "0.2s", "check_grace": "0s"})


@pytest.mark.both_engines
def test_a_command_that_waits_checks_each_task(site):
    script = 'echo "task done"; [ $TRACKER_ARRAY_INDEX = 2 ] || touch r$TRACKER_ARRAY_INDEX'
    checks = ("--require-line", "^task done$", "--require-file", "r%a")
    site.run("submit", "--wait", "--array", "1-2", *checks, "--", "sh", "-c", script, status=125)
    assert [site.end(1), site.end(2)] == [("finished", None, 0), ("failed", "check_failed", None)]
    assert "no file matches 'r2'" in site.run("show", 2).stdout


def test_the_pass_that_sees_the_end_checks_it(site):
    job = site.submit("--require-line", "hi", "--", "echo", "hi")

    def is_over():
        site.api.run_once()
        assert "being checked" not in site.json("show", job)["why"]
        return site.api.get(job).state == "finished"

    eventually(is_over)


@pytest.mark.both_engines
def test_a_huge_log_holds_up_neither_other_jobs_nor_a_stop(site):
    huge = site.submit("--require-line", "ok", "--output", "log", "--", "truncate", "-s200G", "log")
    daemon = site.start("run")
    eventually(lambda: "being checked" in site.json("show", huge)["why"])
    site.run("submit", "--wait", "--require-line", "ok", "--", "echo", "ok")
    began = time.monotonic()
    daemon.terminate()
    assert daemon.wait() == 0
    assert time.monotonic() - began < 10
    assert site.api.get(huge).state == "running"

    os.truncate(site.folder / "log", 0)
    site.run("run", "--until-idle")
    assert site.end(huge) == ("failed", "check_failed", None)
