"""The script in a runner's batch job, with a fake `gitlab-runner` that asks a fake GitLab."""

import pytest

from tests.sources.test_runner_script import NAME, Node
from tests.support.fake_gitlab import RUNNER_TOKEN, FakeGitLab, install_runner
from tests.support.server import Answer
from tests.support.site import eventually
from tracker.core.validation import validate
from tracker.hosts.local import LocalHost
from tracker.sources.gitlab.program import configuration
from tracker.sources.gitlab.settings import GitLabSettings
from tracker.sources.runners.files import Order

WAIT = "touch ../../began; until [ -e ../../go ]; do sleep 0.1; done"


@pytest.fixture
def gitlab():
    with FakeGitLab() as fake:
        yield fake


@pytest.fixture
def node(tmp_path, gitlab, monkeypatch):
    monkeypatch.setenv("LOG_LEVEL", "VERBOSE")
    monkeypatch.setenv("LOG_FORMAT", "json")
    node = Node(tmp_path)
    settings = validate(GitLabSettings, gitlab.settings(tmp_path)["sources"]["gl"], noun="setting")

    def start(version="18.4.0", idle=60):
        node.register(configuration(settings, LocalHost(tmp_path), RUNNER_TOKEN))
        node.run("gitlab", install_runner(tmp_path / "bin", version) / "gitlab-runner", idle)

    node.start = start
    yield node
    node.process.terminate()
    node.process.wait()


def test_it_runs_one_job_and_names_the_last_that_it_took(node, gitlab):
    cancelled, taken, left = gitlab.queue(), gitlab.queue(script="exit 3"), gitlab.queue()
    gitlab.after_assigning = lambda job: job is cancelled and gitlab.complete(job, "canceled")
    node.start()
    assert node.end() == ("done", 0)
    assert node.notes.job == f"{taken['id']} {gitlab.repo_url(taken)}"
    assert [job["status"] for job in (cancelled, taken, left)] == ["canceled", "failed", "pending"]


def test_a_busy_runner_has_no_token_on_disk_and_outlasts_the_order_to_stop(node, gitlab):
    job = gitlab.queue(script=f"env > ../../env; {WAIT}")
    gitlab.after_assigning = lambda _: node.order(Order.STOP)
    node.start()
    eventually(lambda: node.notes.job and (node.folder / "began").exists())
    assert (node.folder / NAME / ".runner_system_id").exists()
    files = (file for file in node.folder.rglob("*") if file.is_file())
    assert not [file for file in files if RUNNER_TOKEN in file.read_text()]
    (node.folder / "go").touch()
    assert (node.end(), job["status"]) == (("done", 0), "success")


def test_a_signal_from_the_scheduler_fails_the_job_in_gitlab_at_once(node, gitlab):
    job = gitlab.queue(script=WAIT)
    node.start()
    eventually((node.folder / "began").exists)
    node.process.terminate()
    assert (node.end(), job["failure_reason"]) == (("signalled", 1), "runner_system_failure")


def test_an_order_stops_an_idle_runner(node, gitlab):
    node.start()
    eventually(lambda: gitlab.requests)
    node.order(Order.STOP)
    assert node.end() == ("stopped", 0)


def test_a_runner_that_gets_only_errors_gives_up_and_names_them(node, gitlab):
    gitlab.fail(Answer(500))
    node.start(idle=3)
    assert (node.end(), node.notes.last_words) == (("idle", 0), "Checking for jobs... failed")


def test_a_runner_whose_token_is_refused_does_not_sleep_in_its_allocation(node, gitlab):
    gitlab.runners.clear()
    node.start()
    assert node.end() == ("broken", 1)
    assert node.notes.last_words == "Checking for jobs... forbidden (403 Forbidden)"


def test_a_node_with_an_older_runner_says_so(node):
    node.start("16.11.0")
    assert node.end() == ("too_old", 1)


@pytest.mark.parametrize(
    ("fields", "job"),
    [('job=7 pipeline=3 repo_url="http://x/a/b.git"', "7 http://x/a/b.git"), ("id=7", "unknown")],
)
def test_a_runner_is_busy_whatever_fields_its_log_gives_the_job(node, tmp_path, fields, job):
    line = f'time="now" level=info msg="Checking for jobs... received" {fields}'
    (program := tmp_path / "program").write_text(f"#!/bin/sh\necho '{line}'\n")
    program.chmod(0o755)
    node.register()
    node.run("gitlab", program)
    assert (node.end(), node.notes.job) == (("done", 0), job)
