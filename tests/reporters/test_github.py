"""The `github` reporter, against a fake that is as strict as GitHub."""

import html
import re
import sys
from datetime import timedelta

import pytest

from tests.support import fake_github as fake
from tests.support.fake_github import FakeGitHub
from tests.support.server import DROP, Answer
from tracker import InputError
from tracker.clients import github as client
from tracker.store import queries

ON_A_PULL = {"github_repo": fake.REPO, "github_pr": fake.PULL}
ON_A_COMMIT = {"github_repo": fake.REPO, "github_sha": fake.SHA}


@pytest.fixture
def github(rig, monkeypatch):
    monkeypatch.setenv("PR_TOKEN", fake.TOKEN)
    with FakeGitHub(lambda: rig.now) as github:
        configure(rig, github, token_env="PR_TOKEN")
        yield github


def configure(rig, github, **settings):
    table = {"kind": "github", "api_url": github.url, "write_interval": "0s"}
    rig.reconfigure(reporters={"pr": table | settings})


def as_an_app(rig, github, **settings):
    key = rig.site.write("key.pem", fake.private_key())
    app = {"app_id": fake.APP_ID, "installation_id": fake.INSTALLATION_ID, "private_key_file": key}
    configure(rig, github, **app | settings)


def steps(body):
    return [line.split("|")[2].strip() for line in body.splitlines() if line.startswith("| 2")]


def end(rig, state="COMPLETED", **fields):
    rig.slurm.end(state, **fields)
    rig.poll()


def last_report(rig, job):
    return [it for it in rig.read(queries.effects, job) if it.target == "reporter:pr"][-1]


def test_one_comment_gains_a_row_for_each_step(rig, github):
    rig.submit(labels={"github_repo": fake.REPO})
    rig.ask("cancel", 1)
    rig.queued(labels=ON_A_PULL | ON_A_COMMIT, name="bench")
    rig.report("pr")
    rig.slurm.start()
    rig.poll()
    rig.report("pr")
    end(rig, "FAILED", exit_code=3 << 8)
    rig.report("pr")
    (body,) = github.bodies
    assert steps(body) == ["submitted", "running", "failed (exit code 3)"]
    assert [status["state"] for status in github.statuses] == ["pending", "pending", "failure"]
    assert github.statuses[-1] == {
        "state": "failure",
        "context": "tracker/bench",
        "description": "Job 2 on hpc: failed (exit code 3)",
        "target_url": "https://h/4000000000",
    }


def test_waiting_rows_are_merged(rig, github):
    rig.queued(labels=ON_A_PULL | ON_A_COMMIT)
    rig.report("pr")
    rig.slurm.start()
    end(rig)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted", "running", "finished"]
    assert github.writes == ["POST", "PATCH"]
    assert [status["state"] for status in github.statuses] == ["pending", "success"]


def test_a_status_alone_is_within_githubs_limits(rig, github):
    rig.ask("cancel", rig.submit(labels=ON_A_COMMIT, name="\N{BUG}" + "n" * 254))
    rig.report("pr")
    assert ([status["state"] for status in github.statuses], github.bodies) == (["error"], [])


@pytest.mark.parametrize("identity", ["token", "workflow", "app"])
def test_after_a_lost_reply_its_own_comment_is_found_among_many(rig, github, identity, monkeypatch):
    if identity == "app":
        as_an_app(rig, github)
    elif identity == "workflow":
        monkeypatch.setenv("PR_TOKEN", fake.WORKFLOW_TOKEN)
    for _ in range(230):
        github.add("Looks good", None)
    rig.queued(labels=ON_A_PULL)
    github.fail(DROP, times=1, only_if="POST /repos", takes_effect=True)
    rig.report("pr")
    original = github.bodies[-1]
    github.add(original, "mallory")
    rig.slurm.start()
    rig.poll()
    github.fail(DROP, times=1, only_if="PATCH", takes_effect=True)
    rig.report("pr")
    rig.advance(10)
    rig.report("pr")
    ours, look_alike = github.bodies[230:]
    assert (steps(ours), look_alike) == (["submitted", "running"], original)
    assert (github.writes, last_report(rig, 1).status) == (["POST", "PATCH"], "done")


def test_a_deleted_comment_is_made_again_whole_and_once(rig, github):
    rig.running(labels=ON_A_PULL)
    rig.report("pr")
    github.comments.clear()
    end(rig)
    github.fail(DROP, times=1, only_if="POST", takes_effect=True)
    rig.report("pr")
    rig.advance(10)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted", "running", "finished"]


def test_a_refused_status_is_shown_and_costs_no_row(rig, github):
    job = rig.running(labels=ON_A_PULL | {"github_sha": "c" * 40})
    rig.report("pr")
    end(rig)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted", "running", "finished"]
    assert (job, "dead_effect") in rig.stuck()


def test_a_refused_comment_is_shown_and_costs_no_status(rig, github):
    job = rig.running(labels=ON_A_PULL | ON_A_COMMIT)
    rig.report("pr")
    github.fail(Answer(403, {"message": "Issue is locked"}), only_if="PATCH")
    end(rig)
    rig.report("pr")
    assert [status["state"] for status in github.statuses] == ["pending", "success"]
    assert (job, "dead_effect") in rig.stuck()


@pytest.mark.parametrize(
    ("status", "message", "headers", "waits"),
    [
        (403, "Slow down", {"Retry-After": 90}, [90]),
        (429, "", {}, [60]),
        (403, "Used up", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1772367000}, [570]),
        (
            403,
            "You have exceeded a secondary rate limit",
            {"X-RateLimit-Remaining": 9},
            [60, 120, 240],
        ),
    ],
)
def test_rate_limits_are_waited_out(rig, github, status, message, headers, waits):
    rig.queued(labels=ON_A_PULL)
    rig.advance(1772366431 - rig.now.timestamp())
    github.fail(Answer(status, {"message": message}, headers), times=len(waits), only_if="POST")
    for seconds in waits:
        assert rig.report("pr") == rig.now + timedelta(seconds=seconds)
        rig.advance(seconds)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted"]


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ({"code": "custom", "message": "was submitted too quickly"}, ": was submitted too quickly"),
        ("was submitted too quickly", ": was submitted too quickly"),
        ({"code": "abuse"}, ""),
    ],
)
def test_a_comment_that_came_too_quickly_waits_and_says_why(rig, github, error, shown):
    job = rig.queued(labels=ON_A_PULL)
    refusal = Answer(422, {"message": "Validation Failed", "errors": [error]})
    github.fail(refusal, times=1, only_if="POST")
    assert rig.report("pr") == rig.now + timedelta(minutes=1)
    assert f"422: Validation Failed{shown}" in rig.why(job)
    rig.advance(60)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted"]


@pytest.mark.parametrize("whom", ["integration", "personal access token"])
def test_a_missing_permission_is_waited_for_and_holds_up_nothing_else(rig, github, whom):
    as_an_app(rig, github)
    message = f"Resource not accessible by {whom}"
    github.fail(Answer(403, {"message": message}), only_if="POST /repos/acme/solver/issues")
    job, other = rig.queued(labels=ON_A_PULL | ON_A_COMMIT), rig.queued(labels=ON_A_COMMIT)
    rig.report("pr")
    assert message in rig.why(job)
    assert [last_report(rig, it).status for it in (job, other)] == ["waiting", "done"]
    assert (len(github.statuses), len(github.grants)) == (2, 2)
    github.clear_faults()
    rig.advance(2)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted"]


def test_writes_are_a_second_apart(rig, github, monkeypatch):
    configure(rig, github, token_env="PR_TOKEN", write_interval="1s")
    rig.queued(labels=ON_A_PULL | ON_A_COMMIT)
    pauses = []
    clock = type("Clock", (), {"monotonic": lambda: 50, "sleep": pauses.append})
    monkeypatch.setattr(client, "time", clock)
    rig.report("pr")
    assert pauses == [0, 1]


def test_the_oldest_rows_make_room(rig, github):
    rig.queued(labels=ON_A_PULL)
    for run in range(14):
        rig.slurm.start(RestartCnt=run, NodeList="<" * 1000)
        rig.poll()
        if run == 12:
            rig.report("pr")
    end(rig)
    rig.report("pr")
    (body,) = github.bodies
    assert "Earlier steps are left out" in body
    assert (steps(body)[-1], "submitted" in steps(body)) == ("finished", False)


def test_a_jobs_text_stays_text(rig, github):
    text = r"a|b \| `c` @ada <!-- </table> [x](y) &#64;bob *z*"
    rig.running(labels=ON_A_PULL, name=text)
    end(rig, "TIMEOUT", Reason=f"{text}\n| 2 | fake | row |")
    rig.report("pr")
    (body,) = github.bodies
    assert {line.count("|") for line in body.splitlines()[4:]} == {4}
    name, *_, detail = re.findall(r"<code>(.*?)</code>", body)
    assert not re.search(r"[|`<*\[]|@\w|&#64;", name + detail)
    assert html.unescape(name).replace("\N{ZERO WIDTH SPACE}", "") == text


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"github_repo": "acme/.."}, "'acme/..' is not a repository, as OWNER/NAME"),
        ({"github_pr": "7/../8"}, "'7/../8' is not the number of a pull request"),
        ({"github_pr": "8"}, "there is no acme/solver#8, or no access to it"),
        ({"github_sha": "abc123"}, "'abc123' is not the whole hash of a commit"),
    ],
)
def test_a_bad_label_is_named_and_holds_up_no_other_job(rig, github, labels, cause):
    bad, good = rig.submit(labels=ON_A_PULL | labels), rig.queued(labels=ON_A_PULL)
    rig.report("pr")
    assert cause in rig.why(bad)
    assert [last_report(rig, job).status for job in (bad, good)] == ["dead", "done"]


def test_a_bad_token_loses_nothing_and_is_kept_nowhere(rig, github, monkeypatch, caplog):
    monkeypatch.setenv("PR_TOKEN", "ghp_revoked")
    job = rig.queued(labels=ON_A_PULL)
    rig.report("pr")
    assert "401: Bad credentials" in rig.why(job)
    assert "ghp_revoked" not in f"{rig.everything()}{caplog.text}{rig.context.environment}"
    monkeypatch.setenv("PR_TOKEN", fake.TOKEN)
    rig.advance(10)
    rig.report("pr")
    assert steps(*github.bodies) == ["submitted"]


def test_an_apps_token_is_renewed_before_it_expires_and_when_revoked(rig, github):
    as_an_app(rig, github)
    for minutes, grants in ((0, 1), (50, 1), (5, 2)):
        rig.advance(minutes * 60)
        rig.queued(labels=ON_A_PULL)
        assert rig.report("pr") is None
        assert len(github.grants) == grants
    github.grants.clear()
    rig.queued(labels=ON_A_PULL)
    rig.now = rig.report("pr")
    rig.report("pr")
    assert len(github.bodies) == 4


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("installation", "check app_id and installation_id"),
        ("key", "key.pem is not a private RSA key"),
        ("extra", "its `github-app` extra"),
    ],
)
def test_reports_wait_for_an_app_to_be_mended(rig, github, monkeypatch, fault, cause):
    as_an_app(rig, github, **{"installation_id": 23} if fault == "installation" else {})
    if fault == "key":
        rig.site.write("key.pem", fake.private_key()[:200])
    elif fault == "extra":
        monkeypatch.setitem(sys.modules, "jwt", None)
    job = rig.queued(labels=ON_A_PULL)
    rig.report("pr")
    assert cause in rig.why(job)
    assert last_report(rig, job).status == "waiting"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "reporters.pr: give either token_env"),
        ({"token_env": "A", "app_id": 1}, "give either token_env"),
        ({"app_id": "1 # ours"}, "app_id: must be the App's number"),
        ({"app_id": 1}, "needs its installation_id and private_key_file"),
        ({"token_file": fake.TOKEN}, "token_file: must be the full path of a file$"),
    ],
)
def test_bad_settings(rig, github, settings, message):
    with pytest.raises(InputError, match=message):
        configure(rig, github, **settings)
