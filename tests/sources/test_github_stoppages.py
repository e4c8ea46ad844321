"""Runners that cannot work stop the submissions, and both the site and the author are told."""

import pytest

from tests.support.fake_github import REPO
from tests.support.runner_nodes import install_github_runner
from tests.support.server import Answer

REFUSAL = "sbatch: error: Batch job submission failed: Invalid partition name specified"


def told(gh):
    return [(status["state"], status["description"]) for status in gh.statuses]


def break_the_next(nodes, end="broken"):
    (job,) = nodes.live()
    nodes.listen(job)
    nodes.exit(job, end, said="libicu is missing")
    nodes.turn()
    nodes.turn()


@pytest.mark.parametrize("end", ["broken", "idle", "done"])
def test_three_runners_that_take_no_job_stop_their_profile_until_one_works(rig, gh, nodes, end):
    gh.queue()
    nodes.turn()
    for _ in range(3):
        assert nodes.health() is None
        break_the_next(nodes, end)
    gh.configure()
    gh.queue()
    gh.queue()
    nodes.turn()
    cause, words = nodes.health()
    assert (cause, nodes.live(), gh.runners) == ("stopped", [], {})
    assert "libicu is missing (job 3)" in words
    assert [state for state, _ in told(gh)] == ["error"]

    nodes.turn(600)
    break_the_next(nodes, end)
    nodes.turn(600)
    assert nodes.live() == []
    nodes.turn(600)
    nodes.listen(5)
    nodes.take(5)
    nodes.turn()
    assert (nodes.live(), nodes.health(), told(gh)[-1][0]) == ([5, 6, 7], None, "success")


def test_a_runner_that_is_too_old_stops_its_profile_until_it_is_replaced(rig, gh, nodes):
    gh.queue()
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    nodes.exit(1, "too_old")
    for seconds in (30, 30, 30, 7200):
        nodes.turn(seconds)
    assert [rig.where(1), rig.where(2)] == [("failed", "exit_code"), ("cancelled", "upstream")]
    assert (nodes.live(), nodes.health()[0]) == ([], "stopped")
    assert told(gh) == [
        ("error", "No runner: the runner is too old for GitHub; install a newer one")
    ]

    install_github_runner(gh.runner_dir, "2.336.0")
    nodes.turn()
    assert (nodes.live(), nodes.health()) == ([3, 4], None)


def test_a_refusal_is_shown_on_the_commit_and_stops_only_its_profile(rig, gh, nodes):
    gh.configure(profiles={"hpc": {"partition": "nope"}, "fine": {}})
    rig.slurm.fail("sbatch", REFUSAL, only_if="nope")
    gh.queue()
    for _ in range(3):
        nodes.turn()
    gh.queue(labels=["fine"])
    nodes.turn()
    assert (rig.where(1), nodes.live()) == (("failed", "rejected"), [2])
    (status,) = gh.statuses
    assert (status["state"], status["context"]) == ("error", "tracker/runs-on hpc")
    assert "Invalid partition name" in status["description"]
    assert "Invalid partition name" in nodes.health()[1]

    gh.configure(profiles={"hpc": {"partition": "batch"}, "fine": {}})
    nodes.turn()
    assert (nodes.live(), nodes.health(), told(gh)[-1][0]) == ([2, 3], None, "success")


@pytest.mark.parametrize(
    ("profile", "words"),
    [({"workdir": "/no/such"}, "does not exist"), ({"scheduler_options": "--array=1-3"}, "array")],
)
def test_a_profile_that_submit_would_refuse_is_stopped_too(rig, gh, nodes, profile, words):
    gh.configure(profiles={"hpc": profile})
    gh.queue()
    nodes.turn()
    nodes.turn()
    assert words in nodes.health()[1]
    assert words in told(gh)[0][1]


def test_a_job_that_the_scheduler_takes_but_can_never_start_is_shown_too(rig, gh, nodes):
    gh.queue()
    nodes.turn()
    rig.slurm.set(Reason="PartitionTimeLimit")
    nodes.turn()
    assert "PartitionTimeLimit" in told(gh)[0][1]
    assert rig.stuck() == [(1, "cannot_start")]
    nodes.listen(1)
    assert [state for state, _ in told(gh)] == ["error", "success"]


def test_a_notice_that_github_did_not_take_is_sent_again(rig, gh, nodes):
    rig.slurm.fail("sbatch", REFUSAL)
    gh.fail(Answer(500), times=1, only_if="statuses")
    gh.queue()
    for _ in range(4):
        nodes.turn()
    assert len(gh.statuses) == 1


def test_a_token_that_cannot_register_runners_leaves_no_allocation_waiting(rig, gh, nodes):
    gh.permissions.remove("administration")
    gh.queue()
    nodes.turn()
    nodes.listen(1)
    assert nodes.order(1) == "refused"
    nodes.exit(1, "stopped")
    for _ in range(3):
        nodes.turn()
    assert (rig.where(1), nodes.live(), nodes.files()) == (("failed", "upstream"), [], [])
    assert "needs the permission Administration" in nodes.health()[1]


def test_runners_that_gave_up_while_no_daemon_ran_are_replaced(rig, gh, nodes):
    for _ in range(3):
        gh.queue()
    nodes.turn()
    for job in nodes.live():
        nodes.start(job)
        nodes.exit(job, "unregistered")
    nodes.turn()
    nodes.turn()
    assert (nodes.live(), nodes.health()) == ([4, 5, 6], None)


def test_a_missing_runner_starts_nothing(rig, gh, nodes):
    gh.configure(runner_dir="/no/such")
    gh.queue()
    nodes.turn()
    assert (nodes.live(), nodes.health()[0], told(gh)[0][0]) == ([], "misconfigured", "error")


def test_a_job_with_a_label_that_runners_lack_is_told_at_once(rig, gh, nodes):
    gh.queue(labels=["self-hosted", "hpc", "arm64"])
    nodes.turn()
    assert told(gh) == [("error", "No runner: the runners of hpc lack the label arm64")]
    assert (nodes.live(), nodes.health()) == ([], None)
    nodes.turn(300)
    assert f"of {REPO} waits" in nodes.health()[1]


@pytest.mark.parametrize("more", [[], ["self-hosted"], ["Linux", "self-hosted"]])
def test_a_runner_has_only_the_general_labels_that_its_job_asks_for(gh, nodes, more):
    gh.queue(labels=["self-hosted", "other"])
    job = gh.queue(labels=[*more, "hpc"])
    nodes.turn()
    nodes.listen(1)
    assert gh.runners[nodes.name(1)]["labels"] == {label.lower() for label in job["labels"]}
    assert (nodes.take(1), told(gh)) == (job, [])


@pytest.mark.parametrize(("built_for", "other"), [("x64", "arm64"), ("arm64", "x64")])
def test_a_job_may_ask_for_the_architecture_of_the_installed_runner(gh, nodes, built_for, other):
    target = f'"runtimeTarget": {{"name": ".NETCoreApp,Version=v8.0/linux-{built_for}"}}'
    file = gh.runner_dir / "bin/Runner.Listener.deps.json"
    file.write_text(f'{{{target}, "Runner.Listener/2.324.0": {{}}}}')
    gh.queue(labels=["self-hosted", "hpc", other])
    job = gh.queue(labels=["self-hosted", "hpc", built_for.upper()])
    nodes.turn()
    nodes.listen(1)
    assert gh.runners[nodes.name(1)]["labels"] == {"self-hosted", "hpc", built_for}
    assert told(gh) == [("error", f"No runner: the runners of hpc lack the label {other}")]
    gh.queue(labels=[built_for])
    nodes.turn()
    assert (gh.runners, job["status"]) == ({}, "queued")


def test_no_runner_is_offered_to_a_job_that_is_meant_for_others(gh, nodes):
    job = gh.queue(labels=["self-hosted", "hpc"])
    nodes.turn()
    rival = gh.queue(labels=["self-hosted"])
    nodes.turn()
    assert (nodes.live(), told(gh)[0][0]) == ([1], "error")
    assert "`runs-on: hpc` avoids that" in told(gh)[0][1]
    gh.complete(rival)
    nodes.listen(1)
    assert (list(gh.runners), told(gh)[-1][0]) == ([nodes.name(1)], "success")

    gh.queue(labels=["self-hosted"])
    nodes.turn()
    assert gh.runners == {}
    nodes.exit(1, "stopped")
    plain = gh.queue()
    nodes.turn()
    nodes.listen(2)
    assert gh.runners[nodes.name(2)]["labels"] == {"hpc"}
    assert (nodes.take(2), job["status"]) == (plain, "queued")


def test_a_job_that_waits_for_its_slot_gets_the_present_profile(rig, gh, nodes):
    gh.configure(profiles={"hpc": {"max_active": 1}})
    gh.queue()
    gh.queue()
    nodes.turn()
    gh.configure(profiles={"hpc": {"cpus": 4}})
    nodes.turn()
    assert nodes.live() == [1, 3]
    assert "--cpus-per-task=4" in rig.slurm.calls("sbatch")[-1]
