"""Workflow jobs, from a fake GitHub through real Slurm to the real runner."""

import re
from pathlib import Path

import pytest

from tests.support.fake_actions import FakeActions
from tests.support.fake_broker import FakeBroker, Trap
from tests.support.fake_github import REPO, TOKEN
from tests.support.sandboxes import from_github
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")

ODD_NAME = "$(touch pwned) --mem=1T `id` <b>"


def test_the_real_runner_runs_steps_while_the_daemon_is_killed(site, slurm, postgres_url):
    runner_dir, folder = from_github("runner"), site.folder
    with FakeActions() as github, FakeBroker(github) as broker, Trap() as trap:
        small = {"time": "10m", "env": trap.variables}
        profiles = {"hpc": small, "old": small, "big": {"partition": "nope"}}
        settings = github.settings(
            runner_dir, poll_interval="0.5s", requests_per_minute=60_000, profiles=profiles
        )
        cluster = {"scheduler": "slurm", "poll_interval": "1s"}
        site.configure(settings=settings | {"database": postgres_url}, hpc=cluster)
        site.env |= {"GH_TOKEN": TOKEN, "COPY_OF_IT": TOKEN}
        doctor = site.run("doctor", status=1).stdout
        assert re.search(r"profile big.*Invalid\s+partition", doctor, re.DOTALL)
        assert "2.324.0" in doctor

        look = f"stat -c %a ../../.. > {folder}/mode; cd {folder}; env > env; ps -eww -o args > ps"
        wait = f"touch {folder}/began; while [ ! -e {folder}/go ]; do sleep 0.1; done"
        broker.too_old_for = {"old"}
        broker.queue(ODD_NAME, f"{look}; {wait}")
        broker.queue("fails", "exit 3")
        broker.queue("is refused", "true", labels=["big"])
        broker.queue("meets an old runner", "true", labels=["old"])
        daemon = site.start("run")
        eventually((folder / "began").exists, timeout=90)
        daemon.kill()
        seen = [daemon.communicate()[1], slurm.run("scontrol", "show", "job")]
        seen += (file.read_bytes().decode("latin-1") for file in spooled(slurm.folder))
        site.write("go", "")
        eventually(lambda: any(job["conclusion"] == "success" for job in github.jobs.values()))

        site.start("run")
        jobs = site.api.wait(site.api.list(), timeout="2m")
        eventually(lambda: len(github.statuses) == 2 and not github.runners)
        eventually(lambda: not list(site.state.glob("runners/gh/tracker-*")))
        assert {job.name: site.end(job) for job in jobs} == {
            ODD_NAME: ("finished", None, 0),
            "fails": ("failed", "exit_code", None),
            "gh-big": ("failed", "rejected", None),
            "gh-old": ("failed", "exit_code", 1),
        }
        assert len(site.api.list()) == 4
        stuck = " ".join(site.run("stuck").stdout.split())
        assert "Invalid partition" in stuck
        assert "the runner is too old" in stuck
        query = "SELECT repository, profile, count(run_seconds) FROM ci_jobs GROUP BY 1, 2"
        assert f"{REPO},hpc,2" in site.run("sql", "--csv", query).stdout
        assert not slurm.run("squeue", "--noheader")

        assert "SLURM_JOB_ID=" in (folder / "env").read_text()
        assert (folder / "mode").read_text() == "700\n"
        assert not trap.requests
        assert not list(Path(runner_dir).glob("[._]*"))
        seen += ((folder / name).read_text() for name in ("env", "ps"))
        seen += (site.run("show", job.id).stdout for job in jobs)
        seen += (f.read_bytes().decode("latin-1") for f in site.state.rglob("*") if f.is_file())
        secrets = [TOKEN, *github.secrets, *broker.tokens]
        assert not [secret for secret in secrets if secret in "".join(seen)]


def spooled(folder):
    """Return the scripts and environments that Slurm keeps of its jobs."""
    files = [*folder.rglob("job.*/script"), *folder.rglob("job.*/environment")]
    assert files
    return files
