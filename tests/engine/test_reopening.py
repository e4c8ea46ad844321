"""An ended job that is back in the queue is tracked again, and no cancel goes unrecorded."""

import pytest

from tests.support.site import eventually
from tracker.engine.hooks import run_hooks
from tracker.operations.dry_run import dry_run

RAN = ["submit", "hold", "release", "start"]
REOPENED = ["retry", "submit"]
HELD = {"Reason": "JobHeldUser", "PriorityLong": 0}


def requeue(rig, restarts=1):
    rig.advance(1)
    waiting = {"State": "PENDING", "Reason": "BeginTime", "NodeList": "", "StartTime": "N/A"}
    rig.slurm.set(RestartCnt=restarts, SubmitTime=rig.slurm["now"], **waiting)


def cancelled_outside(rig, job):
    rig.slurm.end("CANCELLED")
    rig.poll()
    assert rig.where(job) == ("cancelled", "scheduler")
    return job


def runs_to_its_end(rig):
    rig.slurm.start()
    rig.poll()
    rig.slurm.end("COMPLETED")
    rig.poll()


def notes(rig, job):
    return [row.detail for row in rig.api.history(job) if row.event == "note"]


@pytest.mark.parametrize("end", ["scancel", "tracker cancel", "failure"])
def test_a_job_that_is_requeued_after_its_end_runs_and_gets_its_new_verdict(rig, end):
    job = rig.running()
    if end == "tracker cancel":
        rig.ask("cancel", job)
    else:
        rig.slurm.end("CANCELLED" if end == "scancel" else "TIMEOUT")
    rig.poll()
    cancels = rig.slurm.calls("scancel")
    requeue(rig)
    assert list(dry_run(rig.context)) == [
        f"job {job}: is back in the queue, and would be tracked again"
    ]
    rig.poll()
    assert rig.where(job) == ("submitted", None)
    runs_to_its_end(rig)
    assert rig.events(job)[5:] == [*REOPENED, "start", "finish"]
    assert [(a.native_id, a.runs, a.outcome) for a in rig.attempts(job)] == [("101", 2, "finished")]
    assert (len(rig.slurm.calls("sbatch")), rig.slurm.calls("scancel")) == (1, cancels)


def test_no_start_is_made_up_for_a_job_that_was_cancelled_while_it_waited(rig):
    job = cancelled_outside(rig, rig.queued())
    requeue(rig)
    rig.poll()
    runs_to_its_end(rig)
    assert rig.events(job)[3:] == ["cancel", *REOPENED, "start", "finish"]


@pytest.mark.parametrize("seen_by", ["a poll", "a replay"])
def test_a_requeued_run_that_has_ended_unseen_is_recorded_once(rig, seen_by):
    job = cancelled_outside(rig, rig.running())
    requeue(rig)
    rig.slurm.start()
    rig.slurm.end("FAILED", exit_code=3 << 8)
    if seen_by == "a replay":
        rig.slurm.purge()
        rig.slurm.account("CANCELLED")
        rig.slurm.account("FAILED", ExitCode="3:0")
    for _ in range(2):
        rig.poll() if seen_by == "a poll" else rig.replay(job)
    assert rig.events(job) == [*RAN, "cancel", *REOPENED, "start", "fail"]
    assert rig.end(job) == ("failed", "exit_code", 3)


@pytest.mark.parametrize(("days_later", "state"), [(0, "submitted"), (2, "cancelled")])
def test_an_adopted_job_is_reopened_but_not_by_a_later_job_with_its_id(rig, days_later, state):
    rig.slurm.add(101)
    rig.slurm.start()
    (job,) = rig.api.adopt(101)
    cancelled_outside(rig, job)
    rig.advance(days_later * 86400)
    requeue(rig)
    rig.poll()
    assert rig.api.get(job).state == state


def test_a_cancel_that_the_controller_has_forgotten_is_sent_again_and_recorded(rig):
    job = rig.running()
    rig.ask("cancel", job)
    rig.poll()
    rig.slurm.set(State="RUNNING")
    rig.poll()
    rig.poll()
    assert rig.events(job) == [*RAN, "cancel", *REOPENED, "start", "cancel"]
    assert (rig.where(job), rig.slurm.job()["State"]) == (("cancelled", "user"), "CANCELLED")
    assert [attempt.runs for attempt in rig.attempts(job)] == [1]


def test_a_finished_job_that_is_requeued_runs_and_its_history_says_so(rig):
    job = rig.queued()
    runs_to_its_end(rig)
    requeue(rig)
    rig.poll()
    runs_to_its_end(rig)
    assert (rig.where(job), rig.slurm.calls("scancel")) == (("finished", None), [])
    assert notes(rig, job) == ["requeued after it had finished; restart 1 is not tracked"]


def test_a_requeued_job_is_not_resubmitted_as_well(rig):
    job = cancelled_outside(rig, rig.running())
    requeue(rig)
    assert "still has it" in rig.replay(job, resubmit={})[0].problem
    rig.poll()
    assert (rig.where(job), len(rig.slurm.calls("sbatch"))) == (("submitted", None), 1)


def test_an_attempt_that_has_been_replaced_is_cancelled_if_it_is_requeued(rig):
    job = cancelled_outside(rig, rig.running())
    rig.replay(job, resubmit={})
    rig.poll()
    requeue(rig)
    rig.poll()
    assert [row["State"] for row in rig.slurm["queue"]] == ["CANCELLED", "PENDING"]
    assert notes(rig, job) == [
        "cancelling the orphan submission 101, so that the job cannot run twice"
    ]


def test_an_orphan_that_cannot_be_cancelled_is_noted_once_and_changes_nothing_else(rig):
    job = rig.queued()
    before = rig.api.get(job)
    rig.slurm.add(102, Command=rig.slurm.job()["Command"], **HELD)
    rig.slurm.fail("scancel", "Kill job error on job id 102: Access/permission denied")
    for _ in range(3):
        rig.restart()
        rig.poll()
    assert [note.partition(" the orphan submission 102")[0] for note in notes(rig, job)] == [
        "cancelling",
        "could not cancel",
    ]
    assert (rig.api.get(job), len(rig.slurm.calls("scancel"))) == (before, 3)


@pytest.mark.both_engines
def test_a_reopened_job_waits_for_its_groups_slot_before_it_cleans_up(rig):
    rig.reconfigure(groups={"g": {"max_active": 1}})
    job = rig.running(group="g", cleanup="true")
    other = rig.submit(group="g")
    rig.slurm.end("CANCELLED")
    rig.poll()
    eventually(lambda: not run_hooks(rig.context, rig.admission_lease))
    rig.poll()
    requeue(rig)
    rig.poll()
    runs_to_its_end(rig)
    rig.poll()
    assert [rig.api.get(id_).stage for id_ in (job, other)] == ["dirty", "active"]
