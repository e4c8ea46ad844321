"""A pipeline, from a fake Buildkite through real Slurm to a fake agent."""

import shlex

import pytest

from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite
from tests.support.server import Answer
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")

UNTIL_TOLD = "while [ ! -e go ]; do sleep 0.1; done"


def test_a_site_switches_over_and_its_daemon_is_killed_in_the_middle(site, slurm, postgres_url):
    with FakeBuildkite(limit=10_000) as ci:
        token = site.write("agent-token", f"{AGENT_TOKEN}\n")
        settings = ci.settings(
            poll_interval="0.5s",
            requests_per_minute=6000,
            agent_token_file=token,
            agent_config=site.write("standing-agent.cfg", "queue=other\nspawn=4\n"),
            workdir=site.folder,
            output=f"{site.folder}/logs/{{date}}/build_{{build_id}}/slurm-%j.log",
        )
        settings |= {"database": postgres_url, "groups": {"capped": {"max_active": 1}}}
        cluster = {"scheduler": "slurm", "poll_interval": "1s", "retry_delay": "0s"}
        site.configure(settings=settings, hpc=cluster)
        site.env |= {"BK_API": API_TOKEN, "COPY_OF_IT": API_TOKEN}

        build, capped, doomed = ci.build(), ci.build("capped"), ci.build()
        steps = {
            "passes": ci.step("slurm_cpus_per_task=2", "modules=julia/1.10 cuda", build=build),
            "fails": ci.step(command="echo broken; exit 3", build=build),
            "is locked at first": ci.step(locked=True, build=build),
            "is refused": ci.step("partition=nope", build=build),
            "has a bad tag": ci.step("slurm_wrap=touch pwned", build=build),
            "can never start": ci.step("slurm_mem=99T", build=build),
            "was queued before": ci.step(command="exit 5", build=build),
            "is first under the cap": ci.step(command=UNTIL_TOLD, build=capped),
            "goes to another agent": ci.step(build=capped),
            "is last under the cap": ci.step(build=capped),
            "is cancelled": ci.step(command="sleep 600", build=doomed),
        }
        old = steps["was queued before"]
        agent = [*settings["sources"]["ci"]["agent_command"], "start", "--acquire-job", old["id"]]
        agent += ["--name", f"central-{old['id']}-1", "--tags", "queue=central"]
        wrapped = f"--wrap=BUILDKITE_AGENT_TOKEN=$(cat {token}) {shlex.join(agent)}"
        options = ["--job-name=buildkite", f"--comment={old['web_url']}", "--begin=now+1hour"]
        old_id = slurm.run("sbatch", "--parsable", *options, wrapped)

        ci.fail(Answer(500), times=2, only_if="GET")
        daemon = site.start("run")
        running = [steps["is first under the cap"], steps["is cancelled"]]
        eventually(lambda: all(step["state"] == "running" for step in running))
        comments = slurm.run("squeue", "--noheader", "--format=%k")
        assert running[0]["web_url"] in comments
        assert steps["is last under the cap"]["web_url"] not in comments
        daemon.kill()
        log = daemon.communicate()[1]

        ci.cancel(doomed)
        ci.ran(steps["goes to another agent"], 0, agent="elsewhere")
        slurm.run("scontrol", "update", f"job={old_id}", "StartTime=now")
        site.start("run")
        site.until(site.api.list(key=steps["goes to another agent"]["id"])[0], "cancelled")
        site.write("go", "")
        jobs = {job.key: job for job in site.api.wait(site.api.list(), timeout="2m")}
        eventually(lambda: len(ci.annotations) == 3)

        assert {name: site.end(jobs[step["id"]]) for name, step in steps.items()} == {
            "passes": ("finished", None, 0),
            "fails": ("failed", "exit_code", 3),
            "is locked at first": ("finished", None, 0),
            "is refused": ("failed", "rejected", None),
            "has a bad tag": ("failed", "rejected", None),
            "can never start": ("failed", "rejected", None),
            "was queued before": ("failed", "exit_code", 5),
            "is first under the cap": ("finished", None, 0),
            "goes to another agent": ("cancelled", "upstream", None),
            "is last under the cap": ("finished", None, 0),
            "is cancelled": ("cancelled", "upstream", None),
        }
        assert len(jobs) == len(steps)
        assert jobs[old["id"]].native_id == old_id
        assert "Invalid partition name" in ci.finishes[steps["is refused"]["id"]]
        assert "BadConstraints" in ci.finishes[steps["can never start"]["id"]]
        assert not [job for job in ci.jobs.values() if job["state"] == "scheduled"]
        assert not slurm.run("squeue", "--noheader")

        acquired = dict(ci.acquisitions)
        assert len(ci.acquisitions) == len(acquired) + 1  # The one that was locked.
        seen = acquired[steps["passes"]["id"]]
        assert seen["tags"] == {"queue": "central", "modules": "julia/1.10 cuda"}
        assert seen["environment"]["SLURM_CPUS_PER_TASK"] == "2"
        failed = jobs[steps["fails"]["id"]]
        (output,) = site.folder.glob(f"logs/20*/build_{build['id']}/slurm-{failed.native_id}.log")
        assert output.read_text() == site.run("logs", failed.id).stdout == "broken\n"
        kept = "".join(file.read_text() for file in site.state.rglob("*") if file.is_file())
        everything = kept + log + str(acquired) + site.run("show", failed.id).stdout
        assert API_TOKEN not in everything
        assert AGENT_TOKEN not in everything
