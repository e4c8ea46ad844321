"""The ways in which other trackers have gone wrong, as far as a real Slurm can be made to."""

import os
import signal

import pytest

from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")

COUNTED = "echo ran >> runs"
GATED = "touch ready; until [ -e go ]; do sleep 0.1; done"


def with_commands(site, **scripts):
    commands = {name: ["sh", "-c", script, name] for name, script in scripts.items()}
    site.configure(hpc={"scheduler": "slurm", "poll_interval": "1s", "commands": commands})


def ran_once(site, job):
    assert site.api.wait(job, timeout="2m").state == "finished"
    assert (site.folder / "runs").read_text() == "ran\n"


def test_an_authentication_error_changes_no_job(site, slurm):
    job = site.api.submit(command="true", scheduler_options="--begin=now+1hour")
    before = site.drive(job, "submitted")
    slurm.control("stop", "munged")
    site.run("run", "--passes", 2)
    (cluster,) = site.json("status")["clusters"]
    assert cluster["health"] == "unreachable"
    assert "authentication error" in cluster["error"]
    assert site.api.get(job) == before

    slurm.control("up")
    site.run("run", "--once")
    assert site.json("status")["clusters"][0]["health"] == "ok"


def test_a_job_that_one_poll_leaves_out_is_still_running(site):
    with_commands(site, squeue=f'[ -e {site.folder}/hide ] || exec squeue "$@"')
    job = site.api.submit(command=GATED)
    site.drive(job, "running")
    site.write("hide", "")
    site.api.run_once()
    assert "no record yet" in site.run("show", job.id).stdout
    (site.folder / "hide").unlink()
    site.api.run_once()
    assert site.events(job) == ["submit", "hold", "release", "start"]


def test_a_submission_that_timed_out_on_a_frozen_controller_runs_once(site, slurm):
    controller = int((slurm.folder / "run/slurmctld.pid").read_text())
    job = site.submit("--name", "ghost", "--", "sh", "-c", COUNTED)
    os.kill(controller, signal.SIGSTOP)
    try:
        daemon = site.start("run", "--until-idle")
        assert any("Socket timed out" in line for line in daemon.stderr)
    finally:
        os.kill(controller, signal.SIGCONT)
    ran_once(site, job)
    states = slurm.run("squeue", "-h", "-t", "all", "-n", "ghost", "-o", "%T").split()
    assert [state for state in states if state != "CANCELLED"] == ["COMPLETED"]


def test_a_daemon_killed_between_sbatch_and_its_commit_leaves_one_job(site, slurm):
    with_commands(site, sbatch='sbatch "$@"; kill -KILL $PPID')
    job = site.submit("--name", "orphan", "--", "sh", "-c", COUNTED)
    site.run("run", status=-signal.SIGKILL)
    with_commands(site)
    assert site.api.get(job).native_id is None
    ran_once(site, job)
    listed = slurm.run("squeue", "-h", "-t", "all", "-n", "orphan", "-o", "%i")
    assert (listed, site.api.get(job).attempt) == (site.api.get(job).native_id, 1)


def test_a_job_sent_to_a_named_cluster(site):
    job = site.api.submit(command="sleep 600", scheduler_options="--clusters=sandbox")
    assert site.drive(job, "running").native_id.isdigit()
    assert site.api.cancel(job).state == "cancelled"


def test_a_job_that_rewrites_its_comment_and_name_is_still_ours(site):
    job = site.api.submit(command="scontrol update job=$SLURM_JOB_ID comment=x name=y && exit 4")
    assert site.end(site.api.wait(job)) == ("failed", "exit_code", 4)


def test_arrays_and_heterogeneous_jobs_in_the_queue_hide_nothing(site, slurm):
    slurm.run("sbatch", "--hold", "--array=5-100%20", "--comment=a\x1fb\x1e\nc", "--wrap=true")
    slurm.run("sbatch", "--array=4", "--output=/dev/null", "--wrap=sleep 600")
    slurm.run("sbatch", "--hold", "-n1", ":", "-n2", "--wrap=true")
    ran_once(site, site.api.submit(command=COUNTED))


def test_a_heterogeneous_job_of_our_own(site, slurm):
    job = site.submit(
        site.write("het.sh", "#!/bin/sh\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n1\ntrue\n")
    )
    site.run("run", "--passes", 2)
    assert site.events(job)[:3] == ["submit", "hold", "release"]
    assert "CANCELLED" not in slurm.run("squeue", "-h", "-t", "all", "-n", "het.sh", "-o", "%T")
    assert site.api.cancel(job).state.ended


def test_a_node_failure_is_one_attempt_with_two_runs(site, slurm):
    job = site.api.submit(command=GATED)
    native_id = site.drive(job, "running").native_id
    site.until_exists("ready")
    slurm.run("scontrol", "update", "node=node1", "state=down", "reason=test")
    site.drive(job, "submitted")
    slurm.control("stop", "slurmd")
    slurm.control("up")
    site.write("go", "")
    slurm.start_again(native_id)
    assert site.api.wait(job, timeout="3m").state == "finished"
    attempts = site.json("show", job.id)["attempts"]
    assert [(attempt["native_id"], attempt["runs"]) for attempt in attempts] == [(native_id, 2)]


def test_a_job_that_is_cancelled_and_then_requeued_runs_again(site, slurm):
    job = site.api.submit(command=GATED)
    native_id = site.drive(job, "running").native_id
    slurm.run("scancel", native_id)
    site.drive(job, "cancelled")
    slurm.run("scontrol", "requeue", native_id)
    site.drive(job, "submitted")
    site.write("go", "")
    slurm.start_again(native_id)
    assert site.api.wait(job, timeout="3m").state == "finished"
    assert site.events(job)[4:] == ["cancel", "retry", "submit", "start", "finish"]


def test_jobs_over_a_quota_wait_their_turn(site, slurm):
    def set_limit(jobs):
        slurm.run(
            "sacctmgr", "-i", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={jobs}"
        )

    set_limit(2)
    try:
        eventually(lambda: "MaxSubmitJobsPU=2" in slurm.run("scontrol", "show", "assoc_mgr"))
        jobs = site.api.submit_many([{}] * 4, command=GATED)
        site.api.run_once()
        assert len(site.api.list(state="pending")) == 2
        assert "QOSMaxSubmitJobPerUserLimit" in site.run("show", jobs[-1].id).stdout
        site.write("go", "")
        assert {(job.state, job.attempt) for job in site.api.wait(jobs)} == {("finished", 1)}
    finally:
        set_limit(-1)
