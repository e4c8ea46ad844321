"""GitHub's jobs get runners, and each runner's job is bound to the CI job that it took."""

from datetime import timedelta

import pytest

from tests.support.backups import Backup
from tests.support.fake_github import APP_ID, INSTALLATION_ID, REPO, SHA, private_key
from tests.support.rig import START
from tests.support.server import DROP, Answer
from tracker.engine.poll_source import has_news
from tracker.intake.catching_up.check import catch_up
from tracker.operations.dry_run import dry_run
from tracker.operations.prune import prune
from tracker.status.job_detail import job_detail


@pytest.mark.parametrize(
    ("conclusion", "end"),
    [
        ("success", ("finished", None, 0)),
        ("failure", ("failed", "exit_code", None)),
        ("cancelled", ("cancelled", "upstream", None)),
        ("timed_out", ("failed", "timeout", None)),
    ],
)
def test_a_job_gets_a_runner_and_its_verdict_comes_from_github(rig, gh, nodes, conclusion, end):
    ci_job = gh.queue("unit (3.12)")
    gh.queue(labels=["ubuntu-latest"])
    nodes.turn()
    nodes.turn()
    (call,) = rig.slurm.calls("sbatch")
    assert {"--time=10", "--no-requeue", "--job-name=gh-hpc"} <= set(call)
    assert not gh.runners

    nodes.listen(1)
    assert gh.runners[nodes.name(1)]["labels"] == {"hpc"}
    nodes.take(1)
    nodes.turn()
    job = rig.api.get(1)
    assert job.name == "unit (3.12)"
    assert [job.labels[f"ci_{name}"] for name in ("repository", "branch", "commit", "url")] == [
        *(REPO, "main", SHA, ci_job["html_url"])
    ]
    assert [link.url for link in job_detail(rig.context, 1).links] == [ci_job["html_url"]]

    nodes.exit(1)
    nodes.turn()
    assert rig.where(1) == ("running", None)
    gh.complete(ci_job, conclusion)
    for _ in range(3):
        nodes.turn()
    assert rig.end(1) == end
    assert conclusion == "success" or f"the job ended as {conclusion}" in rig.why(1)
    assert rig.events(1).count("note") == 1
    assert (len(rig.api.list()), nodes.files(), nodes.health()) == (1, [], None)


@pytest.mark.parametrize("status", ["in_progress", "waiting"])
def test_a_queued_job_is_found_in_a_run_that_is_under_way(rig, gh, nodes, status):
    run = gh.run()
    gh.queue(run=run, status=status)
    gh.queue(run=run)
    run["status"] = status
    nodes.turn()
    assert nodes.live() == [1]


def test_runs_and_jobs_are_read_to_their_last_page(rig, gh, nodes):
    matrix = gh.run()
    for _ in range(101):
        gh.queue(run=matrix, labels=["other"])
        gh.queue(labels=["other"])
    gh.queue(run=matrix)
    nodes.turn()
    assert nodes.live() == [1]


def test_a_run_that_moves_between_two_listings_loses_no_runner(rig, gh, nodes):
    run = gh.runs[gh.queue()["run_id"]]
    nodes.turn()
    run["status"] = "in none of them"
    gh.configure()
    nodes.turn()
    assert rig.where(1) == ("submitted", None)


def test_a_run_that_stays_queued_with_no_jobs_is_asked_about_once(rig, gh, nodes):
    gh.run()
    nodes.turn(2 * 86400)
    nodes.turn()
    assert sum(request.path.endswith("/jobs") for request in gh.requests) == 1


def test_a_runner_that_takes_another_job_is_bound_to_that_one(rig, gh, nodes):
    first, second = gh.queue("first"), gh.queue("second")
    nodes.turn()
    nodes.listen(1)
    nodes.take(1, second)
    nodes.turn()
    assert (rig.api.get(1).name, nodes.live()) == ("second", [1, 2])
    nodes.listen(2)
    assert nodes.take(2) is first


@pytest.mark.parametrize("is_run_again", [False, True])
def test_a_job_that_came_and_went_between_two_polls_is_found(rig, gh, nodes, is_run_again):
    gh.queue("passed over")
    nodes.turn()
    nodes.listen(1)
    brief = nodes.take(1, gh.queue("brief"))
    gh.complete(brief, "failure")
    gh.runs[brief["run_id"]]["attempt"] += is_run_again
    nodes.exit(1)
    nodes.turn()
    assert (rig.api.get(1).name, rig.where(1)) == ("brief", ("failed", "exit_code"))
    assert nodes.live() == [2]


def test_a_cancel_takes_the_last_job_out_of_the_queue_and_not_its_own(rig, gh, nodes):
    first, _ = gh.queue(), gh.queue()
    nodes.turn()
    gh.complete(first, "cancelled")
    nodes.turn()
    nodes.turn()
    assert [rig.where(1), rig.where(2)] == [("submitted", None), ("cancelled", "upstream")]
    assert not gh.secrets


@pytest.mark.parametrize("is_registered", [False, True])
def test_an_idle_runner_is_removed_and_stopped(rig, gh, nodes, is_registered):
    ci_job = gh.queue()
    nodes.turn()
    (nodes.listen if is_registered else nodes.start)(1)
    gh.complete(ci_job, "cancelled")
    nodes.turn()
    assert (nodes.order(1), gh.runners, len(gh.secrets)) == ("stop", {}, is_registered)
    nodes.exit(1, "stopped")
    for _ in range(3):
        nodes.turn()
    assert (rig.where(1), nodes.files()) == (("cancelled", "upstream"), [])


def test_a_runner_that_github_has_just_given_a_job_is_not_stopped(rig, gh, nodes):
    ci_job = gh.queue()
    nodes.turn()
    nodes.listen(1)
    gh.complete(ci_job, "cancelled")
    gh.runners[nodes.name(1)]["busy"] = True
    nodes.turn()
    assert (nodes.order(1), rig.where(1)) == ("go", ("running", None))


def test_a_runner_that_outlives_its_job_is_stopped(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    gh.complete(nodes.take(1))
    nodes.turn()
    assert nodes.order(1) == "go"
    nodes.turn(300)
    assert nodes.order(1) == "kill"


def test_a_node_that_dies_under_an_idle_runner_is_replaced(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    rig.slurm.end("BOOT_FAIL")
    nodes.turn()
    nodes.turn()
    assert (rig.where(1), nodes.live()) == (("failed", "node_failure"), [2])
    assert (gh.runners, nodes.files()) == ({}, [])


def test_a_node_that_dies_unheard_under_a_busy_runner_is_bound_and_cleaned_up(rig, gh, nodes):
    ci_job = gh.queue("unlucky")
    nodes.turn()
    nodes.listen(1)
    gh.assign(nodes.name(1))
    rig.slurm.end("BOOT_FAIL")
    nodes.turn()
    nodes.turn()
    assert (rig.api.get(1).name, rig.where(1)) == ("unlucky", ("failed", "node_failure"))
    assert nodes.files()
    gh.complete(ci_job, "failure")
    nodes.turn()
    assert (nodes.live(), nodes.files()) == ([], [])


def test_a_job_that_github_never_ends_is_lost(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    nodes.take(1)
    nodes.exit(1)
    nodes.turn()
    nodes.turn(900)
    assert rig.where(1) == ("failed", "lost")


def test_a_registration_whose_reply_was_lost_is_replaced(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    gh.fail(DROP, times=1, only_if="jitconfig", takes_effect=True)
    nodes.listen(1)
    assert nodes.health()[0] == "unreachable"
    nodes.turn()
    assert (len(gh.secrets), nodes.secret(1), nodes.health()) == (2, gh.secrets[1], None)


@pytest.mark.parametrize(
    "answer",
    [
        DROP,
        Answer(500),
        Answer(503),
        Answer(401, {"message": "Bad credentials"}),
        Answer(200, b"<html>"),
        Answer(200, {"private": True}),
        Answer(404, {"message": "Not Found"}),
        Answer(429, headers={"Retry-After": "10"}),
    ],
)
def test_an_outage_changes_no_job(rig, gh, nodes, answer):
    busy, _, _ = gh.queue(), gh.queue(), gh.queue()
    nodes.turn()
    nodes.listen(1, 2)
    nodes.take(1)
    nodes.turn()
    nodes.exit(1)
    rig.poll()
    before = rig.api.list()
    gh.fail(answer)
    nodes.turn()
    nodes.turn(3600)
    assert (rig.api.list(), nodes.order(2)) == (before, "go")
    assert nodes.health()

    gh.clear_faults()
    gh.complete(busy)
    nodes.turn()
    assert (rig.where(1), nodes.live(), nodes.health()) == (("finished", None), [2, 3], None)


def test_nothing_is_sent_until_a_rate_limit_is_over(rig, gh, nodes):
    gh.queue()
    headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(rig.now.timestamp()) + 600}
    gh.fail(Answer(403, {"message": "API rate limit exceeded"}, headers), times=1)
    nodes.turn()
    nodes.turn()
    assert (len(gh.requests), nodes.live()) == (1, [])
    nodes.turn(600)
    assert nodes.live() == [1]


def test_a_listing_that_uses_up_its_share_still_serves_and_cancels_nothing(rig, gh, nodes):
    gh.configure(requests_per_minute=30)
    gh.queue()
    last = gh.queue()
    nodes.turn()
    for _ in range(20):
        gh.queue(labels=["other"])
    gh.complete(last, "cancelled")
    nodes.start(1)
    nodes.turn(60)
    assert (nodes.order(1), nodes.live()) == ("go", [1, 2])
    assert "requests_per_minute is used up" in nodes.health()[1]


def test_only_changes_count_against_the_hourly_limit(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    sent, counted = len(gh.requests), gh.counted
    nodes.turn()
    assert (len(gh.requests) - sent, gh.counted - counted) == (4 + 1, 0)


def test_one_missing_repository_holds_up_no_other(rig, gh, nodes):
    gh.configure(repositories=["acme/gone", REPO.upper()])
    gh.queue(labels=["HPC"])
    nodes.turn()
    assert nodes.live() == [1]
    assert nodes.health()[0] == "misconfigured"
    assert "acme/gone" in nodes.health()[1]


def test_each_repository_and_profile_has_its_own_runners_under_one_cap(rig, gh, nodes):
    gh.is_private["acme/other"] = gh.is_private["acme/unlisted"] = True
    profiles = {"hpc": {"max_active": 1}, "gpu": {"gpus": 2, "labels": {"team": "ml"}}}
    gh.configure(repositories=[REPO, "acme/other"], profiles=profiles)
    for repository, label in [(REPO, "hpc"), ("acme/other", "hpc"), (REPO, "gpu")]:
        gh.queue(run=gh.run(repository), labels=[label])
        rig.advance(1)
    gh.queue(run=gh.run("acme/unlisted"))
    nodes.turn()
    assert [job.state for job in rig.api.list()] == ["submitted", "pending", "submitted"]
    assert "--gpus=2" in rig.slurm.calls("sbatch")[1]
    assert rig.api.get(3).labels["team"] == "ml"
    nodes.listen(1)
    gh.complete(nodes.take(1))
    nodes.exit(1)
    nodes.turn()
    nodes.listen(2)
    assert gh.runners[nodes.name(2)]["repository"] == "acme/other"


def test_a_pause_starts_no_runner_and_strands_none(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    rig.api.pause("gh")
    gh.queue()
    nodes.listen(1)
    assert (nodes.order(1), nodes.live()) == ("go", [1])
    rig.api.resume("gh")
    nodes.turn()
    assert nodes.live() == [1, 2]


def test_a_runner_that_starts_or_exits_is_news_between_polls(rig, gh, nodes):
    def glance():
        return has_news(rig.context, rig.context.sources["gh"])

    gh.queue()
    nodes.turn()
    sent = len(gh.requests)
    assert not glance()
    nodes.start(1)
    assert (glance(), glance(), len(gh.requests)) == (True, False, sent)
    nodes.exit(1)
    rig.poll()
    assert (glance(), glance()) == (True, False)


def test_a_dry_run_says_what_would_happen_and_changes_nothing(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    nodes.start(1)
    gh.queue("new")
    before = rig.everything(), nodes.files()
    lines = [line for line in dry_run(rig.context) if line.startswith("gh:")]
    assert lines == [
        f"gh: would submit gh-hpc for 'new' of {REPO} --no-requeue",
        "gh: would register the runner of job 1",
    ]
    assert ((rig.everything(), nodes.files()), gh.runners) == (before, {})


def test_an_app_serves_as_well_as_a_token(rig, gh, nodes):
    key = rig.site.write("app.pem", private_key().decode())
    app = {"app_id": APP_ID, "installation_id": INSTALLATION_ID, "private_key_file": key}
    gh.configure(token_env=None, **app)
    gh.queue()
    nodes.turn()
    nodes.turn(7200)
    nodes.listen(1)
    assert (nodes.order(1), len(gh.grants)) == ("go", 2)


@pytest.mark.both_engines
def test_the_record_of_a_ci_job_outlasts_a_restore_and_goes_with_a_prune(rig, gh, nodes):
    backup = Backup(rig.database)
    gh.queue("long-name")
    nodes.turn()
    nodes.listen(1)
    ci_job, waited = nodes.take(1), (rig.now - START).total_seconds()
    rig.advance(100)
    gh.complete(ci_job)
    nodes.exit(1)
    for _ in range(3):
        nodes.turn()
    backup.restore(rig.database)
    catch_up(rig.context)
    nodes.turn()
    with rig.database.read() as connection:
        columns = "repository, profile, name, state, queue_seconds, run_seconds"
        rows = connection.exec_driver_sql(f"SELECT {columns} FROM ci_jobs").all()
    assert rows == [(REPO, "hpc", "long-name", "finished", waited, 100)]

    assert prune(rig.context, timedelta(0), dry_run=False) == 1
    assert not any(b"long-name" in f.read_bytes() for f in rig.site.state.rglob("*.jsonl"))
