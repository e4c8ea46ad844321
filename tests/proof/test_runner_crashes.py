"""The tracker dies before and after each commit, command, request and file of a runner's life."""

import pytest

from tests.support.fake_actions import FakeActions
from tests.support.fake_github import TOKEN
from tests.support.runner_nodes import GitHubNodes, install_github_runner
from tests.support.world import LIVE
from tracker.sources.runners.files import RunnerFiles

STEP = 17
"""Only one point in this many is tried, to save time."""


def scenario(world, monkeypatch):
    """One runner takes the other's job, and the other's is cancelled once it is registered."""
    rig = world.rig
    with FakeActions(lambda: rig.now) as github:
        dies_at, world.dies_at = world.dies_at, None
        rig.reconfigure(**github.settings(install_github_runner(rig.site.folder / "runner")))
        world.dies_at, world.points = dies_at, []
        nodes = GitHubNodes(rig, github)
        for name in ("give_order", "give_secret", "remove"):
            world.add_crash_points(monkeypatch, RunnerFiles, name, "a file")

        def until(is_done):
            for _ in range(8):
                world.surviving(rig.poll_source, "gh")
                world.surviving(rig.poll, 30)
                if is_done():
                    return
            raise AssertionError(f"it does not go on: {rig.api.list()}, {nodes.files()}")

        run = github.run()
        cancelled, taken = github.queue("cancelled", run=run), github.queue("taken", run=run)
        until(lambda: [job.state for job in rig.api.list()] == ["submitted"] * 2)
        nodes.start(1)
        nodes.start(2)
        until(lambda: nodes.order(1) == nodes.order(2) == "go")
        assert nodes.secret(2) == github.runners[nodes.name(2)]["secret"]
        github.complete(nodes.take(1, taken), "failure")
        nodes.exit(1)
        github.complete(cancelled, "cancelled")
        until(lambda: nodes.order(2) == "stop")
        nodes.exit(2, "stopped")
        until(lambda: not nodes.files())

        assert [(job.name, job.state, job.reason) for job in rig.api.list()] == [
            ("taken", "failed", "exit_code"),
            ("gh-hpc", "cancelled", "upstream"),
        ]
        assert rig.events(1).count("note") == 1
        assert not github.runners
        assert not [job for job in world.cluster["queue"] if job["State"] in LIVE]


@pytest.mark.parametrize("world_engine", ["sqlite"])
def test_no_ci_job_is_stranded_and_nothing_is_left_after_a_death(sweep, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)

    def play(world):
        with pytest.MonkeyPatch.context() as patch:
            scenario(world, patch)

    doors = {name.partition(" ")[2] for name in sweep(play, 0, STEP)}
    assert doors >= {"a commit", "a request", "a file", "sbatch"}
