"""A pipeline's jobs, from a fake GitLab through real Slurm to a fake `gitlab-runner`."""

import pytest

from tests.slurm.test_github_actions import ODD_NAME, spooled
from tests.support.fake_gitlab import PROJECT, VARIABLES, FakeGitLab, install_runner
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")


def test_scripts_run_while_the_daemon_is_killed_and_see_no_token(site, slurm, postgres_url):
    folder = site.folder
    with FakeGitLab() as gitlab:
        runner_dir = install_runner(folder / "runner")
        settings = gitlab.settings(runner_dir, poll_interval="0.5s", requests_per_minute=60_000)
        cluster = {"scheduler": "slurm", "poll_interval": "1s"}
        site.configure(settings=settings | {"database": postgres_url}, hpc=cluster)
        site.env |= VARIABLES | {"CI_SERVER_TOKEN": VARIABLES["GL_RUNNER"]}
        look = f"cd {folder}; env > env; ps -eww -o args > ps"
        passes = gitlab.queue(ODD_NAME, f"{look}; touch began; until [ -e go ]; do sleep 0.1; done")
        gitlab.queue("fails", "exit 3")
        assert "'fails'" in site.run("run", "--dry-run").stdout

        daemon = site.start("run")
        eventually((folder / "began").exists, timeout=90)
        daemon.kill()
        seen = [daemon.communicate()[1], slurm.run("scontrol", "show", "job")]
        seen += (file.read_bytes().decode("latin-1") for file in spooled(slurm.folder))
        site.write("go", "")
        eventually(lambda: passes["status"] == "success")

        site.start("run")
        jobs = site.api.wait(site.api.list(), timeout="2m")
        eventually(lambda: not list(site.state.glob("runners/gl/tracker-*")))
        assert {job.name: site.end(job) for job in site.api.list()} == {
            ODD_NAME: ("finished", None, 0),
            "fails": ("failed", "exit_code", None),
        }
        query = "SELECT repository, profile, count(run_seconds) FROM ci_jobs GROUP BY 1, 2"
        assert f"{PROJECT},hpc,2" in site.run("sql", "--csv", query).stdout

        assert "SLURM_JOB_ID=" in (folder / "env").read_text()
        seen += ((folder / name).read_text() for name in ("env", "ps"))
        seen += (site.run("show", job.id).stdout for job in jobs)
        seen += (f.read_bytes().decode("latin-1") for f in site.state.rglob("*") if f.is_file())
        assert not [token for token in VARIABLES.values() if token in "".join(seen)]
