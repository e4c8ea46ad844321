"""The `gitlab` source against a fake GitLab, with the tests in the place of the nodes."""

from datetime import timedelta

import pytest

from tests.support.fake_gitlab import PROJECT, RUNNER_TOKEN, SHA, TOKEN, install_runner
from tests.support.server import DROP, Answer
from tracker import InputError
from tracker.operations import doctor

OTHER = "acme/other"
REFUSAL = "sbatch: error: Batch job submission failed: Invalid partition name specified"
HOSTILE = "$(touch pwned) --mem=1T\n#SBATCH --gpus=8 \x1b[2J\0" + "x" * 5000


@pytest.fixture
def nodes(gl):
    return gl.nodes


def told(gl):
    return [(status["state"], status["description"]) for status in gl.statuses]


def finding(rig):
    (found,) = (it for it in doctor.run_checks(str(rig.site.config)) if it.check == "source gl")
    return found.status, found.detail


def test_a_runner_is_bound_to_the_job_that_it_took_and_ends_as_that_did(rig, gl, nodes):
    gl.visibility[OTHER] = "private"
    gl.runner["projects"].append(OTHER)
    gl.configure(projects=[PROJECT, "Acme/Other"])
    gl.queue("first", created_at=rig.now - timedelta(hours=1))
    gl.queue("not ours", tags=["HPC"])
    gl.queue("untagged", tags=[])
    gl.queue("a later stage", status="created")
    nodes.turn()
    child = gl.queue("child", project=OTHER, ref="topic", pipeline=gl.pipeline("parent_pipeline"))
    nodes.turn()
    assert nodes.live() == [1, 2]
    nodes.listen(1, 2)
    nodes.take(1, child)
    first = nodes.take(2)
    nodes.turn()
    job = rig.api.get(1)
    assert (job.name, job.labels["ci_url"], nodes.live()) == ("child", child["web_url"], [1, 2])
    names = ("ci_repository", "ci_branch", "ci_commit", "ci_workflow")
    assert [job.labels[name] for name in names] == ["Acme/Other", "topic", SHA, "check"]
    waited = first["started_at"] - first["_queued"]
    assert rig.api.get(2).labels["ci_queue_seconds"] == str(round(waited.total_seconds()))

    gl.complete(child)
    gl.complete(first, "failed", "script_failure")
    gl.queue("first", pipeline=first["pipeline"])  # A retry is a new job.
    nodes.exit(1)
    nodes.exit(2)
    for _ in range(3):
        nodes.turn()
    assert [rig.where(1), rig.where(2)] == [("finished", None), ("failed", "exit_code")]
    assert (nodes.live(), nodes.files(), nodes.health()) == ([3], [], None)


def test_no_runner_is_dropped_because_another_has_not_yet_said_that_it_took_a_job(rig, gl, nodes):
    gl.queue("first")
    second = gl.queue("second")
    nodes.turn()
    nodes.listen(2)
    first = gl.assign(nodes.config(2)["token"], None)
    nodes.turn()
    nodes.turn()
    assert nodes.live() == [1, 2]

    nodes.note(2, job=f"{first['id']} {gl.repo_url(first)}")
    nodes.listen(1)
    assert nodes.take(1) == second
    nodes.turn()
    assert [job.name for job in rig.api.list()] == ["second", "first"]


def test_a_spare_runner_is_dropped_once_the_registered_one_has_taken_the_last_job(rig, gl, nodes):
    gl.queue("first")
    second = gl.queue("second")
    nodes.turn()
    nodes.listen(2)
    gl.complete(second, "canceled")
    nodes.turn()
    nodes.take(2)
    nodes.turn()
    nodes.turn()
    assert (rig.where(1), nodes.live()) == (("cancelled", "upstream"), [2])


@pytest.mark.parametrize(
    ("status", "reason", "end"),
    [
        ("failed", "job_execution_timeout", ("failed", "timeout")),
        ("canceled", None, ("cancelled", "upstream")),
    ],
)
def test_a_job_of_an_unlisted_project_that_ends_between_polls_has_its_verdict(
    rig, gl, nodes, status, reason, end
):
    gl.visibility[OTHER], gl.runner["runner_type"] = "private", "group_type"
    gl.queue()
    nodes.turn()
    nodes.listen(1)
    taken = nodes.take(1, gl.queue("unlisted", project=OTHER))
    taken["status"] = "canceling"
    nodes.exit(1)
    nodes.turn()
    assert nodes.live() == [1, 2]
    gl.complete(taken, status, reason)
    nodes.turn()
    assert (rig.where(1), rig.api.get(1).labels["ci_repository"]) == (end, OTHER)


def test_a_runner_whose_job_was_cancelled_as_it_took_it_is_bound_to_its_next(rig, gl, nodes):
    gl.queue("cancelled")
    nodes.turn()
    nodes.listen(1)
    gl.complete(nodes.take(1), "canceled")
    nodes.turn()
    assert rig.api.get(1).name == "cancelled"
    taken = nodes.take(1, gl.queue("next"))
    nodes.turn(600)
    assert (rig.api.get(1).name, nodes.order(1), nodes.live()) == ("next", "go", [1])
    assert "ci_run_seconds" not in rig.api.get(1).labels
    gl.complete(taken)
    nodes.exit(1)
    nodes.turn()
    assert (rig.where(1), rig.events(1).count("note")) == (("finished", None), 2)


def test_a_source_that_forgets_all_between_any_two_polls_loses_nothing(rig, gl, nodes):
    job = gl.queue()
    steps = (nodes.start, nodes.take, lambda _: gl.complete(job), nodes.exit, nodes.name)
    nodes.turn()
    for step in steps:
        step(1)
        before = rig.context.sources["gl"]
        gl.configure()
        assert rig.context.sources["gl"] is not before
        nodes.turn()
    nodes.turn()
    assert [(it.name, it.state) for it in rig.api.list()] == [("test", "finished")]
    assert nodes.files() == []


def test_a_source_that_moves_to_another_cluster_sees_its_old_runners_out(rig, gl, nodes):
    busy, _, _ = gl.queue(), gl.queue(), gl.queue()
    nodes.turn()
    nodes.listen(1, 2)
    nodes.take(1)
    nodes.turn()
    clusters = {"hpc": rig.cluster_settings, "new": rig.cluster_settings}
    configure = rig.site.configure
    rig.site.configure = lambda settings, hpc: configure(settings=settings, **clusters)
    gl.configure(cluster="new")
    nodes.turn()
    assert (nodes.directory / nodes.name(1) / "_work").exists()
    assert (nodes.order(1), nodes.order(2)) == ("go", "stop")
    assert [job.id for job in rig.api.list() if job.cluster == "new"] == [4, 5]

    gl.complete(busy)
    nodes.exit(1)
    nodes.exit(2, "stopped")
    for _ in range(3):
        nodes.turn()
    assert [job.state for job in rig.api.get([1, 2, 3])] == ["finished", "cancelled", "cancelled"]
    assert (nodes.live(), nodes.files()) == ([4, 5], [])


def test_a_job_that_ends_between_two_pages_hides_no_other(gl, nodes):
    gl.queue()
    others = [gl.queue(tags=["docker"]) for _ in range(100)]
    gl.after_page = lambda: gl.complete(others[-1])
    nodes.turn()
    assert nodes.live() == [1]


def test_cancelled_jobs_free_their_runners_although_a_project_is_misspelt(rig, gl, nodes):
    gl.configure(projects=[PROJECT, "acme/tpyo"])
    jobs = [gl.queue(), gl.queue()]
    nodes.turn()
    nodes.listen(1)
    for job in jobs:
        gl.complete(job, "canceled")
    nodes.turn()
    assert (nodes.order(1), rig.where(2)) == ("stop", ("cancelled", "upstream"))
    assert nodes.health()[0] == "misconfigured"
    assert "acme/tpyo does not exist" in finding(rig)[1]


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_node_that_dies_leaves_no_job_waiting_and_no_token(rig, gl, nodes, has_begun):
    gl.queue()
    nodes.turn()
    nodes.listen(1)
    if has_begun:
        nodes.take(1)
    rig.slurm.end("BOOT_FAIL", rig.api.get(1).native_id)
    for _ in range(3):
        nodes.turn()
    assert (rig.api.get(1).state, rig.api.get(1).name) == (
        "failed",
        "test" if has_begun else "gl-hpc",
    )
    assert (nodes.live(), nodes.files()) == ([] if has_begun else [2], [])


@pytest.mark.parametrize(
    "fault", [DROP, *map(Answer, (401, 403, 404, 429, 500)), Answer(200, b"<html>")]
)
def test_an_outage_changes_no_job(rig, gl, nodes, fault):
    gl.queue()
    gl.queue()
    nodes.turn()
    nodes.listen(1)
    gl.complete(nodes.take(1))
    nodes.exit(1)
    gl.fail(fault)
    nodes.turn()
    nodes.turn(3600)
    assert nodes.live() == [1, 2]
    assert nodes.health()
    gl.clear_faults()
    nodes.turn(90)
    assert (rig.where(1), nodes.live(), nodes.health()) == (("finished", None), [2], None)


@pytest.mark.parametrize(("headers", "seconds"), [({"Retry-After": "200"}, 200), ({}, 60)])
def test_nothing_is_sent_until_a_rate_limit_is_over(gl, nodes, headers, seconds):
    gl.queue()
    gl.fail(Answer(429, b"Retry later", headers), times=1)
    nodes.turn()
    nodes.turn(seconds - 40)
    assert len(gl.requests) == 1
    nodes.turn(40)
    assert nodes.live() == [1]


def test_an_idle_source_makes_the_stated_requests_and_keeps_its_runner_online(rig, gl):
    for _ in range(20):
        rig.poll_source("gl")
        rig.poll(30)
    verified = sum(request.path.endswith("/verify") for request in gl.requests)
    assert (len(gl.requests) * 6, verified * 6) == (240 + 24, 12)
    assert (gl.unchanged, gl.runner["status"]) == (len(gl.requests) - verified - 3, "online")


@pytest.mark.parametrize("source", ["push", "parent_pipeline"])
def test_a_refusal_is_shown_in_the_pipeline_until_it_is_mended(rig, gl, nodes, source):
    gl.configure(profiles={"hpc": gl.profile(partition="nope")})
    rig.slurm.fail("sbatch", REFUSAL + " and so on" * 50, only_if="nope")
    job = gl.queue(pipeline=gl.pipeline(source))
    for _ in range(3):
        nodes.turn()
    (status,) = gl.statuses
    assert (status["state"], status["name"]) == ("failed", "tracker/tags hpc")
    assert status.get("pipeline_id") == (job["pipeline"]["id"] if source == "push" else None)
    assert "Invalid partition name" in status["description"]
    assert (nodes.live(), nodes.health()[0]) == ([], "stopped")
    gl.configure()
    nodes.turn()
    assert (nodes.live(), nodes.health(), told(gl)[-1][0]) == ([2], None, "success")


def test_a_refusal_is_shown_in_each_pipeline_of_a_commit(rig, gl, nodes):
    gl.configure(profiles={"hpc": gl.profile(partition="nope")})
    rig.slurm.fail("sbatch", REFUSAL, only_if="nope")
    pipelines = []
    for source in ("push", "merge_request_event"):
        pipelines.append(gl.queue(pipeline=gl.pipeline(source))["pipeline"]["id"])
        for _ in range(3):
            nodes.turn()
    gl.configure()
    nodes.turn()
    expected = [(state, id_) for state in ("failed", "success") for id_ in pipelines]
    assert [(it["state"], it["pipeline_id"]) for it in gl.statuses] == expected


def test_broken_runners_stop_their_profile(gl, nodes):
    gl.queue()
    nodes.turn()
    for job in (1, 2, 3):
        nodes.listen(job)
        nodes.exit(job, "broken", said="no connection")
        nodes.turn()
        nodes.turn()
    assert (nodes.live(), nodes.health()[0]) == ([], "stopped")
    assert told(gl)[0][1].endswith("no connection")


def test_a_runner_that_is_too_old_or_missing_is_never_submitted(rig, gl, nodes):
    install_runner(gl.runner_dir, "17.0.2")
    gl.queue()
    nodes.turn()
    assert (nodes.live(), told(gl)[0][0]) == ([], "failed")
    assert "is 17.0.2; install 17.1 or newer" in nodes.health()[1]
    (gl.runner_dir / "gitlab-runner").unlink()
    assert "set runner_dir" in finding(rig)[1]
    install_runner(gl.runner_dir, "17.1.0~pre.1")
    nodes.turn()
    assert (nodes.live(), nodes.health()) == ([1], None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"paused": True}, "is paused"),
        ({"tag_list": ["hpc", "linux"]}, "must have the tag hpc, and no other"),
        ({"run_untagged": True}, "must not run untagged jobs"),
        ({"runner_type": "instance_type"}, "takes every project's jobs"),
        ({"runner_type": "group_type"}, "acme is internal"),
        ({"projects": [PROJECT, OTHER]}, "acme/other is public"),
        ({"projects": []}, "belongs to no project"),
    ],
)
def test_a_runner_that_would_take_the_wrong_jobs_is_not_started(rig, gl, nodes, change, words):
    gl.visibility |= {"acme": "internal", OTHER: "public"}
    gl.queue()
    nodes.turn()
    before = dict(gl.runner)
    gl.runner.update(change)
    nodes.turn(300)
    assert (nodes.live(), nodes.health()[0]) == ([], "misconfigured")
    assert all(words in text for text in (nodes.health()[1], told(gl)[0][1], finding(rig)[1]))
    gl.runner.update(before)
    nodes.turn()
    assert (nodes.live(), nodes.health(), told(gl)[-1][0]) == ([2], None, "success")


def test_a_node_gets_no_token_that_has_gone_bad_and_other_profiles_go_on(rig, gl, nodes):
    gl.add_runner("gpu", token := "glrt-gpu-runner-token-4567")
    gpu = {"runner_token_file": str(rig.site.write("gpu-token", token))}
    gl.configure(profiles={"hpc": gl.profile(), "gpu": gpu}, cache_dir='/a "cache"')
    gl.queue()
    nodes.turn()
    gl.queue(tags=["gpu"])
    nodes.turn(60)
    del gl.runners[RUNNER_TOKEN]
    nodes.listen(1, 2)
    assert (nodes.order(1), nodes.config(2)["token"]) == ("refused", token)
    assert nodes.config(2)["cache_dir"] == '/a "cache"'
    nodes.exit(1, "stopped")
    nodes.turn()
    assert nodes.live() == [2]
    assert "the runner token is wrong" in told(gl)[0][1]


@pytest.mark.parametrize("visibility", ["public", "internal"])
def test_a_project_that_strangers_can_fork_stops_all_runners_until_allowed(
    rig, gl, nodes, visibility
):
    gl.queue()
    gl.queue()
    nodes.turn()
    nodes.listen(1)
    gl.visibility[PROJECT] = visibility
    nodes.turn()
    assert (nodes.order(1), rig.where(2)) == ("stop", ("cancelled", "upstream"))
    assert f"is {visibility}" in nodes.health()[1]
    assert f"is {visibility}" in finding(rig)[1]
    gl.configure(allow_public=True)
    nodes.turn()
    assert (nodes.live(), nodes.health()) == ([1, 3, 4], None)


def test_a_public_project_that_gives_no_answer_is_still_refused(gl, nodes):
    gl.visibility[OTHER] = "public"
    gl.runner["projects"].append(OTHER)
    gl.configure(projects=[PROJECT, OTHER])
    gl.queue()
    nodes.turn()
    gl.fail(Answer(200, b"<html>"), only_if="other")
    nodes.turn()
    assert nodes.live() == []
    gl.clear_faults()
    gl.visibility[OTHER] = "private"
    nodes.turn()
    assert nodes.live() == [1]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"tags": ["hpc", "linux"]}, "tags must name hpc alone"),
        ({"project": OTHER}, "is not enabled for this project"),
        ({"ref": "feature/a#b"}, "takes only protected branches and tags"),
        ({"ref": "main", "tag": True}, "takes only protected branches and tags"),
        ({"ref": "refs/merge-requests/1/head"}, "takes only protected branches and tags"),
    ],
)
def test_a_job_that_gitlab_would_not_hand_over_draws_no_runner(gl, nodes, job, words):
    gl.visibility[OTHER], gl.runner["access_level"] = "private", "ref_protected"
    gl.configure(projects=[PROJECT, OTHER])
    gl.queue(**job)
    assert gl.assign(RUNNER_TOKEN) is None
    gl.queue("fits")
    nodes.turn()
    nodes.turn(300)
    assert nodes.live() == [1]
    assert told(gl)[0][1].endswith(words)


def test_no_token_is_stored_and_no_text_of_the_author_reaches_the_scheduler(rig, gl, nodes, caplog):
    gl.queue(HOSTILE, stage=HOSTILE, ref=HOSTILE, web_url=HOSTILE)
    gl.fail(Answer(500, {"message": f"{RUNNER_TOKEN} {TOKEN}"}), times=1, only_if="verify")
    nodes.turn()
    assert "*** ***" in nodes.health()[1]
    nodes.listen(1)
    nodes.take(1)
    nodes.turn()
    job = rig.api.get(1)
    assert job.name.startswith("$(touch pwned) --mem=1T #SBATCH")
    assert "".join([job.name, *job.labels.values()]).isprintable()
    assert "pwned" not in str(rig.slurm["calls"])
    files = [file for file in rig.site.folder.rglob("*") if file.is_file()]
    assert [f.suffix for f in files if RUNNER_TOKEN.encode() in f.read_bytes()] == [".secret"]
    assert not [file for file in files if TOKEN.encode() in file.read_bytes()]
    assert TOKEN not in caplog.text
    assert RUNNER_TOKEN not in caplog.text


def test_doctor_checks_the_tokens_and_changes_nothing(rig, gl, monkeypatch):
    gl.verify_is_contact = False
    assert "may fail a job that has waited for an hour" in finding(rig)[1]
    gl.verify_is_contact = True
    assert finding(rig) == (
        "ok",
        "the tokens have the permissions that they need; the runner is 18.4.0",
    )
    assert gl.statuses == []
    gl.scope, gl.role = "read_api", "developer"
    status, detail = finding(rig)
    assert status == "fault"
    assert "the scope api" in detail
    assert "cannot read the runner's settings" in detail
    monkeypatch.delenv("GL_RUNNER")
    assert "there is no runner token in $GL_RUNNER" in finding(rig)[1]
    monkeypatch.setenv("GL_TOKEN", "another")
    assert "the API token is wrong" in finding(rig)[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"projects": ["solver"]}, "must be a project's path"),
        ({"projects": ["a/../b"]}, "must be a project's path"),
        ({"projects": ["a/b.git"]}, "must be a project's path"),
        ({"projects": ["a/b", "A/B"]}, "has a/b twice"),
        ({"token_env": None}, "give either token_env"),
        ({"api_url": "http://me:secret@127.0.0.1/api/v4"}, "with no user"),
        ({"profiles": {"hpc": {}}}, "give either runner_token_env"),
        ({"profiles": {"hpc": {"runner_token_env": RUNNER_TOKEN}}}, "not its value"),
    ],
)
def test_bad_settings_are_refused(gl, change, words):
    with pytest.raises(InputError, match=words) as refused:
        gl.configure(**change)
    assert not [secret for secret in (RUNNER_TOKEN, "secret@") if secret in str(refused.value)]
