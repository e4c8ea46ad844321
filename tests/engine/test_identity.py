"""Native ids are reused, and a queue holds more than our jobs."""

import os

import pytest

from tests.support.rig import START
from tracker.store import jobs

IN_2017 = 1_500_000_000
ANOTHER_TOKEN = "tracker:" + "ab" * 10


@pytest.mark.parametrize(
    "stranger",
    [
        {"UID": os.getuid() + 1, "Submit": IN_2017},
        {"UID": os.getuid() + 1},
        {"Submit": IN_2017},
        {"Comment": ANOTHER_TOKEN},
    ],
    ids=["another user's from 2017", "another user's", "our own from 2017", "another token"],
)
def test_another_jobs_account_is_no_evidence(rig, stranger):
    job = rig.running()
    rig.slurm.account("COMPLETED", **stranger)
    rig.poll()
    assert rig.where(job) == ("running", None)
    rig.slurm.purge()
    rig.poll()
    rig.poll(300)
    assert rig.where(job) == ("failed", "lost")


def test_our_account_is_preferred_to_a_later_job_with_the_same_id(rig):
    job = rig.running()
    wrapper = rig.slurm.purge()["Command"]
    rig.slurm.account("FAILED", ExitCode="3:0", SubmitLine=f"sbatch --hold {wrapper}")
    rig.slurm.account("COMPLETED", SubmitLine="sbatch other.sh")
    rig.poll()
    assert rig.end(job) == ("failed", "exit_code", 3)


def test_a_job_that_has_lost_its_token_is_still_ours(rig):
    job = rig.running()
    rig.slurm.end("COMPLETED", Comment="50% done", Command="/site/copy.sh")
    rig.poll()
    assert rig.where(job) == ("finished", None)


@pytest.mark.parametrize("comment", [ANOTHER_TOKEN, "(null)"])
def test_a_job_that_was_given_our_id_after_a_controller_crash_is_not_touched(rig, comment):
    job = rig.queued()
    rig.slurm.purge()
    rig.advance(10)
    rig.slurm.add(101, Comment=comment)
    rig.ask("cancel", job)
    rig.poll()
    rig.poll(300)
    assert not rig.slurm.calls("scancel")
    assert rig.where(job) == ("failed", "lost")


def test_no_odd_row_hides_another(rig):
    job = rig.queued()
    ours = rig.slurm.purge()
    for odd in ("101_[5-100]", "102_[1-500%20]", "103_4", "104+1", "101+1"):
        rig.slurm.add(odd, State="FAILED", Comment="a\x1fb\x1e\n101\x1fFAILED\x1e\nc|d")
    rig.slurm.add(101, **ours)
    rig.slurm.add(105, Reason="job requeued in held state", SubmitTime="N/A", exit_code="")
    rig.slurm.start()
    rig.poll()
    assert rig.where(job) == ("running", None)
    assert rig.health().word == "ok"


def test_the_users_filters_and_time_format_do_not_reach_a_query(rig):
    rig.session.cluster.environment.update(SQUEUE_STATES="PD", SLURM_TIME_FORMAT="relative")
    job = rig.running()
    assert START < rig.api.get(job).started_at < rig.now


def test_a_local_time_is_never_stored_as_a_guess_or_as_zero(rig):
    job = rig.queued()
    rig.slurm.start()
    rig.slurm.set(StartTime="2026-10-25T01:30:00", SubmitTime=0)
    rig.poll()
    assert rig.api.get(job).started_at == rig.now
    assert rig.read(jobs.get, job).attempt.queued_at > START


def test_a_job_that_no_poll_has_seen_is_not_taken_for_a_later_one_with_its_id(rig):
    rig.poll()
    job = rig.submit()
    rig.tick()
    assert rig.read(jobs.get, job).attempt.queued_at is None
    rig.slurm.purge()
    rig.advance(86400)
    rig.slurm.add(101)
    rig.slurm.start()
    rig.poll()
    rig.poll(3600)
    assert rig.where(job) == ("failed", "lost")
