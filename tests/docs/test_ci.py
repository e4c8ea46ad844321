"""The manual's CI steps, run and cancelled in the ways that each service's runner has."""

import os
import signal

import pytest
import yaml

from tests.support.manual import the
from tests.support.reader import WAITS

WORKFLOW = yaml.safe_load(the("yaml", "docs/deployment.md#github-actions"))["jobs"]["benchmark"]
PIPELINE = yaml.safe_load(the("yaml", "docs/deployment.md#gitlab-ci"))["benchmark"]
GITHUB = WORKFLOW["steps"][-1]["run"]
GITLAB, AFTERWARDS = ("\n".join(PIPELINE[part]) for part in ("script", "after_script"))
VARIABLES = {"GITHUB_RUN_ID": "5", "CI_JOB_ID": "6"}


def start(reader, step, job):
    reader.write("bench.sh", job)
    script = reader.write("step.sh", f"{step}\n")
    return reader.spawn("bash", "-e", script, env=VARIABLES, process_group=0)


def start_a_long_one(reader, step):
    shell = start(reader, step, WAITS)
    reader.until_exists("runs")
    return shell


@pytest.mark.parametrize("step", [GITHUB, GITLAB], ids=["github", "gitlab"])
def test_a_step_has_the_jobs_output_and_status(reader, step):
    shell = start(reader, step, "echo too slow; exit 3")
    assert (shell.communicate()[0], shell.returncode) == ("1\ntoo slow\n", 3)


def test_github_interrupts_the_shell_alone(reader):
    shell = start_a_long_one(reader, GITHUB)
    shell.send_signal(signal.SIGINT)
    assert shell.wait(timeout=60) == 128 + signal.SIGINT
    assert reader.end(1) == ("cancelled", "user", None)


def test_gitlab_terminates_the_group_and_leaves_after_script_nothing_to_do(reader):
    shell = start_a_long_one(reader, GITLAB)
    os.killpg(shell.pid, signal.SIGTERM)
    shell.communicate(timeout=60)
    assert reader.end(1) == ("cancelled", "user", None)
    reader.follow(AFTERWARDS, env=VARIABLES)


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "not signalled"])
def test_after_script_cancels_the_job_of_a_script_that_could_not(reader, killed):
    shell = start_a_long_one(reader, GITLAB)
    if killed:
        os.killpg(shell.pid, signal.SIGKILL)
    reader.follow(AFTERWARDS, env=VARIABLES)
    assert reader.end(1) == ("cancelled", "user", None)
    assert shell.wait(timeout=60) == (-signal.SIGKILL if killed else 125)


def test_with_the_same_key_a_retry_waits_for_the_first_job(reader):
    os.killpg(start_a_long_one(reader, GITLAB).pid, signal.SIGKILL)
    retry = start(reader, GITLAB, WAITS)
    reader.write("go", "")
    assert (retry.communicate()[0], retry.returncode) == ("1\n", 0)
    assert (reader.folder / "runs").read_text() == "begun\n"
