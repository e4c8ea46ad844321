"""A source of runners on a cluster that shares no files with the tracker."""

import pytest

from tests.support import ssh
from tests.support.fake_actions import FakeActions
from tests.support.fake_github import TOKEN
from tests.support.runner_nodes import install_github_runner
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("ssh")

LISTENER = """#!/bin/bash
[[ $1 == run ]] || exit 0
env > ~/seen.new && mv ~/seen.new ~/seen
echo "2026-01-01 00:00:00Z: Running job: test"
until [[ -e ~/go ]]; do sleep 0.1; done
"""


def test_the_runner_and_its_files_are_on_the_cluster(site, ssh_slurm_sandbox):
    home = ssh_slurm_sandbox.folder / "home"
    listener = install_github_runner(home / "actions-runner") / "bin/Runner.Listener"
    listener.write_text(LISTENER)
    listener.chmod(0o755)
    with FakeActions() as github:
        settings = github.settings("~/actions-runner", poll_interval="1s", requests_per_minute=6000)
        table = ssh.settings(ssh_slurm_sandbox)
        site.configure(
            settings=settings, hpc={"scheduler": "slurm", "poll_interval": "1s", "ssh": table}
        )
        site.env |= {"GH_TOKEN": TOKEN}
        assert "the runner 2.324.0" in " ".join(site.run("doctor").stdout.split())
        ci_job = github.queue("remote")
        site.start("run")
        eventually((home / "seen").exists)
        (name,), seen = github.runners, (home / "seen").read_text()
        github.complete(github.assign(name, ci_job))
        (home / "go").touch()

        (job,) = site.api.wait(site.api.list(), timeout="1m")
        assert (job.name, job.state) == ("remote", "finished")
        assert f"JITCONFIG={github.secrets[0]}\n" in seen
        assert TOKEN not in seen
        eventually(lambda: not list(home.rglob(f"{name}*")))
    site.run("connect", "--close")
