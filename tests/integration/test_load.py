"""What the tracker asks of a scheduler does not grow with the number of jobs."""

import pytest

from tracker.store import jobs


def test_two_hundred_jobs_cost_a_few_commands_and_no_writes(rig):
    ids = [job.id for job in rig.api.submit_many([{}] * 200, command="true")]
    rig.poll()
    assert len(rig.api.list(state="submitted")) == 200

    def commands_in_a_poll():
        before = len(rig.slurm["calls"])
        rig.poll()
        return [call[0] for call in rig.slurm["calls"][before:]]

    stored = rig.read(jobs.with_scheduler, "hpc")
    assert commands_in_a_poll() == ["squeue"]
    assert rig.read(jobs.with_scheduler, "hpc") == stored

    rig.ask("cancel", *ids[:100])
    assert commands_in_a_poll() == ["squeue", "scancel", "squeue"]

    with rig.slurm.editing() as state:
        state["queue"].clear()
    assert commands_in_a_poll() == ["squeue", "sacct"]


def test_releases_are_sent_together(rig):
    rig.api.submit_many([{}] * 3, command="true")
    rig.poll()
    assert rig.slurm.calls("scontrol") == [["release", "101,102,103"]]


@pytest.mark.cluster(min_query_interval="120s")
def test_polls_keep_their_distance_while_new_work_goes_in_at_once(rig):
    first = rig.submit()
    rig.tick()
    second = rig.submit()
    rig.tick()
    assert len(rig.slurm.calls("sbatch")) == 2
    for _ in range(118):
        rig.tick()
    assert len(rig.slurm.calls("squeue")) == 1
    rig.tick()
    assert (rig.where(first), rig.where(second)) == (("submitted", None), ("held", "handshake"))


def test_nothing_is_asked_between_polls_when_nothing_waits(rig):
    rig.running()
    before = rig.slurm["calls"]
    for _ in range(25):
        rig.tick()
    assert rig.slurm["calls"] == before


def test_a_cancel_for_a_job_that_is_missing_causes_no_storm_of_polls(rig):
    job = rig.running()
    rig.slurm.purge()
    rig.ask("cancel", job)
    before = len(rig.slurm.calls("squeue"))
    for _ in range(25):
        rig.tick()
    assert len(rig.slurm.calls("squeue")) - before == 1
