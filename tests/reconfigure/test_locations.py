"""Settings that lead away from live jobs give no verdict, and no second run."""

import pytest

from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite
from tests.support.rig import FakeSlurm
from tests.support.viewer import Viewer
from tracker import InputError
from tracker.reconfigure import locations
from tracker.status import stuck

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"


@pytest.fixture
def other(rig):
    """Provide a second Slurm, which gives out the same ids as the rig's."""
    (rig.site.folder / "other").mkdir()
    return FakeSlurm(rig.site.folder / "other")


def change(rig, **settings):
    rig.cluster_settings = rig.cluster_settings | settings
    rig.reconfigure()


def wait_out_the_grace(rig):
    for _ in range(3):
        rig.poll(160)


@pytest.mark.both_engines
def test_jobs_wait_for_their_own_cluster_to_come_back(rig, other):
    running, pending = rig.running(retries=1), rig.submit()
    other.account("FAILED", 101, ExitCode="1:0")  # A stranger has the same id.
    change(rig, commands=other.commands)
    wait_out_the_grace(rig)
    assert rig.replay(running, resubmit={})[0].problem
    assert [rig.where(running), rig.where(pending)] == [("running", None), ("pending", None)]
    assert other.calls("sbatch") == []
    assert rig.stuck() == [(None, "cut_off")]
    assert "commands.sacct and commands.squeue" in rig.why(running)
    assert Viewer(rig).get("/healthz", 503)

    rig.slurm.end("COMPLETED")
    change(rig, commands=rig.slurm.commands)
    rig.poll()
    assert [rig.where(running), rig.where(pending)] == [("finished", None), ("submitted", None)]
    assert rig.stuck() == []


def test_a_submission_in_flight_is_not_made_again_elsewhere(rig, other):
    job = rig.submit()
    rig.slurm.fail("sbatch", TIMED_OUT, takes_effect=True)
    rig.slurm.fail("squeue", "Unable to contact slurm controller")
    rig.poll()
    change(rig, commands=other.commands)
    wait_out_the_grace(rig)
    assert (other.calls("sbatch"), len(rig.attempts(job))) == ([], 1)


def test_an_adopted_job_is_guarded_before_its_first_poll(rig, other):
    rig.slurm.add(7)
    (job,) = rig.api.adopt(7)
    other.add(8)
    change(rig, commands=other.commands)
    with pytest.raises(InputError, match="has not shown its live jobs"):
        rig.api.adopt(8)
    wait_out_the_grace(rig)
    assert rig.where(job) == ("submitted", None)


def test_a_variable_that_chooses_the_server_counts_as_a_setting(rig, monkeypatch):
    job = rig.running()
    rig.slurm.purge()
    monkeypatch.setenv("SLURM_CONF", "/another/slurm.conf")
    rig.reconfigure()
    wait_out_the_grace(rig)
    assert (rig.where(job), "$SLURM_CONF" in rig.why(job)) == (("running", None), True)


def test_other_commands_that_show_a_live_job_are_accepted_and_so_are_the_old_ones(rig):
    job, old = rig.running(), rig.slurm.commands
    change(rig, commands={name: ["env", *argv] for name, argv in old.items()})
    second = rig.queued()
    assert rig.stuck() == []
    rig.slurm.purge(101)
    rig.slurm.purge(102)
    change(rig, commands=old)
    wait_out_the_grace(rig)
    assert [rig.where(job), rig.where(second)] == [("failed", "lost")] * 2


def test_accounting_vouches_for_other_commands_only_once_every_job_has_ended(rig, other):
    job = rig.running()
    submit_line = " ".join(["sbatch", *rig.slurm.calls("sbatch")[0]])
    rig.slurm.account("RUNNING", SubmitLine=submit_line, End="Unknown")
    change(rig, commands=rig.slurm.commands | {"squeue": other.commands["squeue"]})
    wait_out_the_grace(rig)
    assert rig.where(job) == ("running", None)
    rig.slurm.account("COMPLETED", SubmitLine=submit_line)
    rig.poll(160)
    assert (rig.where(job), rig.stuck()) == (("finished", None), [])


def test_with_no_job_in_the_queue_a_cluster_may_move(rig, other):
    rig.running()
    rig.slurm.end("COMPLETED")
    rig.poll()
    job = rig.submit()
    change(rig, commands=other.commands)
    rig.poll()
    assert (rig.where(job), len(other.calls("sbatch"))) == (("submitted", None), 1)


def test_a_person_can_accept_that_the_old_cluster_is_gone(rig, other):
    job = rig.running()
    change(rig, commands=other.commands)
    rig.poll()
    assert "tracker accept-settings" in stuck.find(rig.context)[0].next_step
    assert [problem.cluster for problem in locations.accept(rig.context)] == ["hpc"]
    wait_out_the_grace(rig)
    assert rig.where(job) == ("failed", "lost")


@pytest.mark.parametrize("state", ["pending", "running"])
def test_another_scheduler_neither_runs_nor_judges_the_jobs_of_the_old_one(rig, state):
    job, slurm = rig.running() if state == "running" else rig.submit(), rig.cluster_settings
    rig.cluster_settings = {"scheduler": "local"}
    rig.reconfigure()
    wait_out_the_grace(rig)
    assert (rig.where(job), rig.stuck()) == ((state, None), [(None, "cut_off")])
    with pytest.raises(InputError, match="changed from slurm to local"):
        rig.submit()

    rig.cluster_settings = slurm
    rig.reconfigure()
    rig.ask("cancel", job)
    rig.poll()
    rig.cluster_settings = {"scheduler": "local"}
    rig.reconfigure()
    assert rig.api.get(rig.submit()).state == "pending"


def test_a_renamed_cluster_leaves_the_old_names_jobs_alone(rig, database_setting):
    job, site = rig.running(), rig.site
    source = {"all": {"kind": "queue", "cluster": "new"}}
    site.configure(
        settings={"database": database_setting, "sources": source}, new=rig.cluster_settings
    )
    with site:
        site.api.run_once()
        assert [(it.id, it.state) for it in site.api.list()] == [(job, "running")]
    assert (len(rig.slurm.calls("sbatch")), rig.slurm.calls("scancel")) == (1, [])


def test_a_renamed_source_does_not_submit_its_steps_again(rig, monkeypatch):
    monkeypatch.setenv("BK_API", API_TOKEN)
    monkeypatch.setenv("BK_AGENT", AGENT_TOKEN)
    with FakeBuildkite(lambda: rig.now) as ci:
        table = ci.settings(agent_token_env="BK_AGENT", workdir=rig.site.folder)["sources"]["ci"]
        ci.step()
        for name in ("ci", "renamed"):
            rig.reconfigure(sources={name: table})
            rig.poll_source(name)
            rig.poll()
    assert [job.source for job in rig.api.list()] == ["ci"]
