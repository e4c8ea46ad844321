"""A query that failed, or whose answer cannot be trusted, changes no job."""

import pytest

from tracker.store import jobs

AUTH = "squeue: error: Munge encode failed\nslurm_load_jobs error: Protocol authentication error"
NO_DATABASE = "sacct: error: Problem talking to the database: Connection refused"


@pytest.mark.parametrize(
    "fault",
    [
        {"stderr": AUTH},
        {"stderr": AUTH, "status": 0},
        {"stderr": "", "status": 1},
        {"stdout": "The scheduler is in maintenance\n", "status": 0},
        {"stdout": "101\x1fRUNN", "status": 0},
    ],
    ids=["error", "error beside exit 0", "silence", "a notice", "cut short"],
)
def test_a_bad_answer_changes_nothing(rig, fault):
    job = rig.queued()
    before = rig.read(jobs.get, job)
    rig.slurm.fail("squeue", **fault)
    for _ in range(3):
        rig.poll(3600)
    assert rig.read(jobs.get, job) == before
    assert rig.health().word == "unreachable"
    assert "is unreachable" in rig.why(job)
    assert not rig.slurm.calls("sacct")


def test_polls_back_off_during_an_outage_and_recover(rig):
    rig.queued()
    rig.slurm.fail("squeue", AUTH)
    times = []
    for second in range(0, 400, 10):
        before = len(rig.slurm.calls("squeue"))
        rig.advance(10)
        rig.worker.work()
        times += [second] * (len(rig.slurm.calls("squeue")) - before)
    assert times == [0, 30, 90, 210, 330]
    rig.slurm.clear_faults()
    rig.poll(120)
    assert rig.health().word == "ok"


def test_a_row_that_is_missing_for_one_poll_ends_nothing(rig):
    job = rig.running()
    row = rig.slurm.purge()
    rig.poll()
    assert "no record yet" in rig.why(job)
    rig.slurm.add(101, **row)
    rig.poll(3600)
    assert rig.where(job) == ("running", None)
    assert rig.events(job) == ["submit", "hold", "release", "start"]

    rig.slurm.purge()
    rig.poll()
    assert rig.where(job) == ("running", None), "the wait starts afresh"


def test_a_job_is_lost_only_after_the_whole_wait(rig):
    job = rig.running()
    rig.slurm.purge()
    rig.poll()
    rig.poll(299)
    assert rig.where(job) == ("running", None)
    rig.poll(1)
    assert rig.end(job) == ("failed", "lost", None)


@pytest.mark.parametrize(("command", "error"), [("squeue", AUTH), ("sacct", NO_DATABASE)])
def test_an_outage_does_not_count_towards_lost(rig, command, error):
    job = rig.running()
    rig.slurm.purge()
    rig.poll()
    rig.slurm.fail(command, error)
    rig.poll(3600)
    rig.slurm.clear_faults()
    rig.restart()
    rig.poll(3600)
    rig.poll(290)
    assert rig.where(job) == ("running", None)
    rig.poll(10)
    assert rig.where(job) == ("failed", "lost")


@pytest.mark.real_exec
def test_with_accounting_down_listed_jobs_move_and_missing_ones_wait(rig):
    missing, listed = rig.running(), rig.running()
    rig.leave_exit_file(missing, status=0)
    rig.slurm.purge(101)
    rig.slurm.end("COMPLETED", 102)
    rig.slurm.fail("sacct", NO_DATABASE, status=0)
    rig.poll(3600)
    assert (rig.where(missing)[0], rig.where(listed)[0]) == ("running", "finished")
    assert rig.health().word == "degraded"


def test_one_slurm_cluster_being_down_holds_up_no_other(rig):
    away, home = rig.queued(scheduler_options=["--clusters=alpha"]), rig.queued()
    rig.slurm.fail("squeue", AUTH, only_if="--clusters=alpha")
    rig.slurm.start(102)
    rig.poll()
    assert (rig.where(away)[0], rig.where(home)[0]) == ("submitted", "running")


def test_new_jobs_go_in_while_the_only_live_job_is_on_a_cluster_that_is_down(rig):
    rig.queued(scheduler_options=["--clusters=alpha"])
    rig.slurm.fail("squeue", AUTH, only_if="--clusters=alpha")
    rig.poll()
    rig.queued()
    assert rig.health().word == "degraded"


def test_polling_goes_on_when_the_clock_is_set_back(rig):
    job = rig.queued()
    rig.slurm.start()
    rig.poll(-3600)
    assert rig.where(job) == ("running", None)
