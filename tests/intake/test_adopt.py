"""Jobs that others submitted."""

import os

import pytest

from tracker import InputError, JobNotFoundError

SOMEONE = os.getuid() + 1
NIGHTLY = {"kind": "queue", "cluster": "hpc", "name": "nightly-*", "labels": {"from": "cron"}}


@pytest.mark.both_engines
def test_a_job_is_adopted_once_and_followed_to_its_end(rig):
    rig.slurm.add(7, Name="a\x1fb\nc")
    rig.slurm.start(7)
    (job,) = rig.api.adopt(7, group="g", key="k")
    assert (job.state, job.name, job.owner, job.source) == ("running", "a?b?c", "ada", "adopt")
    rig.slurm.end("FAILED", 7, exit_code=768)
    rig.poll()
    assert rig.end(job) == ("failed", "exit_code", 3)
    assert rig.api.adopt("7", key="k") == rig.api.adopt() == rig.api.list()


@pytest.mark.both_engines
def test_an_ended_job_comes_from_accounting_and_a_reused_id_is_a_new_job(rig):
    rig.slurm.account("FAILED", 7, Submit=1_500_000_000, UID=SOMEONE)
    rig.slurm.account("REQUEUED", 7)
    rig.slurm.account("COMPLETED", 7)
    (old,) = rig.api.adopt(7)
    assert rig.events(old) == ["submit", "start", "requeue", "start", "finish"]
    assert rig.api.adopt(7) == [old]
    rig.advance(3600)
    rig.slurm.add(7)
    assert rig.api.adopt(7)[0].id != old.id


def test_nothing_is_adopted_unless_all_are_found(rig):
    rig.slurm.add(7)
    with pytest.raises(JobNotFoundError, match="knows no job 8"):
        rig.api.adopt([7, 8])
    with pytest.raises(InputError, match="not the id of a Slurm job"):
        rig.api.adopt(["7,--user=x"])
    assert rig.api.list() == []


@pytest.mark.both_engines
def test_our_own_submission_is_not_adopted_even_before_its_id_is_recorded(rig):
    rig.slurm.fail("sbatch", status=0, takes_effect=True)
    rig.slurm.fail("squeue", "down", only_if="--Format=JobArrayID")
    job = rig.submit()
    rig.poll()
    assert [(found.id, found.state) for found in rig.api.adopt()] == [(job, "pending")]


@pytest.mark.both_engines
def test_an_adopted_jobs_hold_and_request_are_left_to_its_owner(rig):
    rig.slurm.add(7, Reason="JobHeldUser", PriorityLong=0)
    rig.slurm.add(8, Reason="BadConstraints", PriorityLong=0)
    held, _ = rig.api.adopt()
    rig.poll()
    assert rig.slurm.calls("scontrol") == rig.slurm.calls("scancel") == []
    rig.ask("cancel", held.id)
    rig.poll()
    assert rig.where(held) == ("cancelled", "user")
    assert "no script" in rig.replay(held.id, resubmit={})[0].problem


@pytest.mark.both_engines
@pytest.mark.cluster(cancel_suspended=True)
@pytest.mark.parametrize(("uid", "read_only"), [(os.getuid(), True), (SOMEONE, False)])
def test_a_read_only_job_or_another_users_is_followed_and_never_touched(rig, uid, read_only):
    rig.slurm.add(7, UserID=uid, Reason="JobHeldUser", PriorityLong=0)
    (job,) = rig.api.adopt(7, read_only=read_only)
    for action in ("release", "hold", "cancel"):
        rig.ask(action, job.id)
        rig.poll()
    rig.slurm.start(7, State="SUSPENDED")
    rig.poll()
    assert rig.where(job) == ("held", "suspended")
    submitted = rig.slurm.purge(7)["SubmitTime"]
    rig.slurm.account("COMPLETED", 7, UID=uid, Submit=submitted)
    rig.poll()
    assert rig.where(job) == ("finished", None)
    assert {call[0] for call in rig.slurm["calls"]} == {"squeue", "sacct"}


@pytest.mark.both_engines
@pytest.mark.cluster(more={"sources": {"cron": NIGHTLY}})
def test_the_queue_source_adopts_what_matches_once_and_notes_an_outage(rig):
    rig.slurm.add(7, Name="nightly-a", State="COMPLETED")
    rig.slurm.add("8_1", Name="nightly-b")
    rig.slurm.add(9, Name="other")
    rig.slurm.add(10, Name="nightly-c", UserID=SOMEONE)
    for _ in range(2):
        rig.poll_source("cron")
    assert [(job.native_id, job.state, job.source, job.labels) for job in rig.api.list()] == [
        ("7", "finished", "cron", {"from": "cron"}),
        ("8_1", "submitted", "cron", {"from": "cron"}),
    ]
    rig.slurm.fail("squeue", "down")
    rig.advance(1)
    rig.poll_source("cron")
    assert rig.stuck() == [(None, "unreachable")]


def test_an_adopted_task_that_is_cancelled_out_of_its_range_is_not_lost(rig):
    rig.slurm.add("7_1")
    rig.slurm.add("7_2")
    _, task = rig.api.adopt(7)
    rig.slurm.purge("7_2")
    rig.poll()
    rig.poll(300)
    assert rig.where(task) == ("cancelled", "scheduler")


@pytest.mark.both_engines
@pytest.mark.cluster(more={"groups": {"g": {"max_active": 1}}})
def test_an_adopted_jobs_cleanup_waits_for_the_slot_and_then_goes_first(rig):
    builder = rig.queued(group="g")
    next_in_line = rig.submit(group="g")
    rig.slurm.add(7, State="COMPLETED")
    (adopted,) = rig.api.adopt(7, group="g", cleanup="true")
    rig.poll()
    assert rig.effects(adopted.id) == []
    rig.ask("cancel", builder)
    rig.poll()
    rig.poll()
    assert [job.stage for job in rig.api.get([adopted, next_in_line])] == ["cleaning", "waiting"]


def errors_of(results):
    return [type(result.error).__name__ if result.error else None for result in results]


@pytest.mark.both_engines
def test_each_of_many_jobs_has_its_own_result_from_two_queries(rig):
    for native_id in ("7", "8_0", "8_1", "10", "11"):
        rig.slurm.add(native_id)
    rig.slurm.account("FAILED", 9, ExitCode="3:0")
    options = {"7": {"key": "k"}, "8": {}, "8_1": {}, "9": {"labels": {"own": "yes"}}}
    options |= {"404": {}, "-u x": {}, "10": {"key": "k"}, "11": {"colour": "red"}}
    results = rig.api.adopt_each(options, labels={"shared": "yes"})

    assert [result.native_id for result in results] == list(options)
    assert errors_of(results) == [*[None] * 4, "JobNotFoundError", *["InputError"] * 3]
    assert [[job.native_id for job in result.jobs] for result in results[:4]] == [
        *(["7"], ["8_0", "8_1"], ["8_1"], ["9"])
    ]
    assert [list(job.labels) for job in rig.api.list()] == [*[["shared"]] * 3, ["own"]]
    assert [call[0] for call in rig.slurm["calls"]] == ["squeue", "sacct"]


def test_jobs_in_the_queue_are_adopted_while_accounting_is_down(rig):
    rig.slurm.add(7)
    rig.slurm.fail("sacct", "sacct: error: Problem talking to the database")
    assert errors_of(rig.api.adopt_each([7, 404, 7])) == [None, "TrackerError", None]
