"""These tests use a real schedd that is spooled to, reached by its name, or restarted."""

import re
from pathlib import Path

import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("htcondor")

QUICK = {"poll_interval": "0.3s", "min_query_interval": "0.1s"}
ECHO = "executable = /bin/echo\narguments = hello\n"


@pytest.fixture
def schedd(pool):
    return eventually(lambda: pool.run("condor_status", "-schedd", "-af", "Name"))


def by_name(pool, schedd):
    return {name: [name, "-name", schedd] for name in pool.commands}


def wait_for_periodic_expressions(pool):
    """Wait until the schedd has evaluated the periodic expressions of the jobs that it has now."""
    lines = ("executable=/bin/true", "hold=true", "periodic_remove=true")
    said = pool.run("condor_submit", "-terse", *lines, "-file", "/dev/null", "-queue", "1")
    eventually(lambda: said.split()[0] not in pool.live_ids())


@pytest.mark.parametrize("option", ["-spool", "-remote"])
def test_a_spooled_job_waits_for_its_release_and_then_runs(site, pool, schedd, option):
    submit = ["condor_submit", option, *([schedd] if option == "-remote" else [])]
    site.configure(hpc=pool.settings | QUICK | {"commands": {"condor_submit": submit}})
    policy = "periodic_release = true\nperiodic_remove = JobStatus == 5\n"
    site.write("job.sub", f"{ECHO}{policy}output = out\nqueue\n")
    held = site.api.submit(script="job.sub", hold=True)
    native_id = site.drive(held, "held").native_id
    eventually(lambda: pool.run("condor_q", native_id, "-af", "LastHoldReasonCode") == "16")
    wait_for_periodic_expressions(pool)
    assert pool.run("condor_q", native_id, "-af", "JobStatus", "JobStartDate") == "5 undefined"

    site.api.release(held)
    wrapped = site.api.submit(command="echo wrapped")
    assert [job.state for job in site.api.wait([held, wrapped], timeout="2m")] == ["finished"] * 2
    assert site.events(wrapped) == ["submit", "hold", "release", "start", "finish"]
    assert site.run("logs", wrapped.id).stdout == "wrapped\n"
    assert f"condor_transfer_data {native_id}" in site.api.get(held).detail
    pool.run("condor_transfer_data", native_id)
    assert site.run("logs", held.id).stdout == "hello\n"
    refusal = site.run("submit", "--require-file", "out", "job.sub", status=2).stderr
    assert "condor_transfer_data" in refusal


def test_a_jobs_own_periodic_remove_applies_to_every_hold_but_ours(site, pool):
    remove = "periodic_remove = JobStatus == 5\n"
    site.write("ours.sub", f"{ECHO}{remove}queue\n")
    site.write("asked.sub", f"{ECHO}{remove}hold = true\nqueue\n")
    site.write("later.sub", f"{ECHO}{remove}on_exit_hold = true\nqueue\n")
    ours = site.api.submit_many([{}, {"time": "1h"}], script="ours.sub", hold=True)
    others = site.api.submit_many([{"script": "asked.sub"}, {"script": "later.sub", "time": "1h"}])
    for job in others:
        site.drive(job, "cancelled")
    assert [site.end(job) for job in ours] == [("held", "user", None)] * 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("HISTORY_HELPER_MAX_CONCURRENCY = 0", "Remote history has been disabled"),
        ("HISTORY =", "HISTORY undefined in remote configuration"),
    ],
)
def test_without_remote_history_a_job_ends_by_its_log(site, pool, schedd, setting, message):
    site.configure(hpc=pool.settings | QUICK | {"commands": by_name(pool, schedd)})
    site.write("job.sub", "executable = /bin/false\nsuccess_exit_code = 1\nqueue\n")
    ask = ("sh", "-c", 'condor_history -name "$0" -match 1 2>&1; true', schedd)
    with pool.setting(setting, until=lambda: message in pool.run(*ask)):
        jobs = site.api.submit_many([{"script": "job.sub"}, {"command": "exit 5"}])
        site.api.wait(jobs, timeout="1m")
    assert [site.end(job) for job in jobs] == [("finished", None, 1), ("failed", "exit_code", 5)]


def test_a_restart_of_the_schedd_under_a_job_is_one_run(site, pool):
    log = pool.sandbox.environment["CONDOR_SANDBOX_EVENT_LOG"]
    source = {"kind": "htcondor-log", "cluster": "hpc", "path": log, "start_at": "end"}
    source |= {"poll_interval": "0.3s", "check_interval": "1s"}
    site.configure(settings={"sources": {"pool": source}}, hpc=pool.settings | QUICK)
    site.api.run_once()
    waits = f"touch {site.folder}/$0; until [ -e {site.folder}/go ]; do sleep 0.2; done"
    script = site.write("theirs", f"#!/bin/sh\n{waits.replace('$0', 'they-run')}\n")
    theirs = f"hpc:{pool.submit(script, 'theirs')}"
    ours = site.drive(site.api.submit(command=waits.replace("$0", "we-run")), "running")
    site.until_exists("we-run")
    site.until_exists("they-run")

    logged = len(Path(log).read_text())
    pool.run("condor_restart", "-fast", "-daemon", "schedd")
    reconnected = re.compile(r'"EventTypeNumber": 23\b')
    eventually(lambda: len(reconnected.findall(Path(log).read_text()[logged:])) == 2, timeout=120)
    assert pool.run("condor_q", "-allusers", "-af", "NumShadowStarts").split() == ["2", "2"]
    site.api.run_once()
    site.write("go", "")
    for job in (ours, theirs):
        site.drive(job, "finished")
    assert site.events(ours)[3:] == ["start", "finish"]
    assert site.events(theirs) == ["submit", "start", "finish"]


def test_logs_and_verifications_find_an_output_that_only_htcondor_can_name(site, pool):
    site.configure(hpc=pool.settings | QUICK | {"check_grace": "0s"})
    lines = "executable = /bin/echo\narguments = $(word)\noutput = $(word).txt\n"
    site.write("job.sub", f"{lines}queue word in (good bad)\n")
    jobs = site.api.wait(
        site.api.submit_many([{"script": "job.sub", "require_line": "good"}]), timeout="2m"
    )
    assert [job.state for job in jobs] == ["finished", "failed"]
    assert site.run("logs", jobs[1].id).stdout == "bad\n"
    site.write("job.sub", f"{lines}universe = nope\nqueue word in (a b)\n")
    assert "'nope' universe" in site.run("submit", "job.sub", status=2).stderr


def test_the_schedulers_default_for_a_description_is_no_output(site, pool):
    site.configure(hpc=pool.settings | QUICK | {"default_output": "scheduler"})
    site.write("job.sub", f"{ECHO}queue\n")
    job = site.drive(site.api.submit(script="job.sub", hold=True), "held")
    assert pool.run("condor_q", job.native_id, "-af", "Out", "Err") == "/dev/null /dev/null"
    refusal = site.run("submit", "--require-line", "hello", "job.sub", status=2).stderr
    assert "needs an output" in refusal
