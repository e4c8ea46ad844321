"""What is stuck, and what a replay does about it."""

import pytest

from tracker.operations.dry_run import dry_run
from tracker.store import jobs, leases
from tracker.system.processes import user_name

DOWN = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
RAN = ["submit", "hold", "release", "start"]


def lost(rig, **options):
    job = rig.running(**options)
    row = rig.slurm.purge(rig.api.get(job).native_id)
    rig.poll()
    rig.poll(300)
    assert rig.where(job) == ("failed", "lost")
    return job, row


def test_an_honest_wait_is_not_stuck_however_long(rig):
    parent = rig.queued()
    rig.submit(after_ok=parent)
    rig.slurm.fail("sbatch", "error: QOSMaxSubmitJobPerUserLimit\nBatch job submission failed: x")
    rig.submit()
    for _ in range(5):
        rig.poll(30 * 86400)
    assert rig.stuck() == []


def test_each_kind_of_stuck_job_is_listed_with_its_cause(rig):
    gone, _ = lost(rig)
    held = rig.submit(hold=True)
    hopeless, overdue, stubborn, refused = rig.queued(), rig.running(), rig.queued(), rig.queued()
    rig.slurm.set(103, Reason="PartitionTimeLimit")
    rig.slurm.set(106, Reason="JobHeldAdmin", PriorityLong=0)
    rig.slurm.fail("scancel", status=0)
    rig.ask("cancel", stubborn)
    rig.poll()
    rig.ask("release", refused)
    rig.poll()
    at_once = [(gone, "lost"), (hopeless, "cannot_start"), (refused, "dead_effect")]
    assert rig.stuck() == at_once
    rig.poll(900)
    later = [(held, "held"), (overdue, "over_limit"), (stubborn, "unconfirmed_cancel")]
    assert set(rig.stuck()) == {*at_once, *later, (refused, "held")}


def test_a_cluster_that_is_down_and_unattended_is_listed_first(rig):
    rig.slurm.fail("sbatch", TIMED_OUT)
    rig.slurm.fail("squeue", DOWN)
    job = rig.submit()
    rig.poll()
    rig.poll(300)
    leases.give_back(rig.database, rig.session.lease.holder)
    assert rig.stuck() == [(None, "unreachable"), (None, "no_daemon"), (job, "unsettled")]


def test_submissions_that_keep_timing_out_are_listed(rig):
    rig.slurm.fail("sbatch", TIMED_OUT)
    job = rig.submit()
    for _ in range(30):
        rig.tick()
    assert rig.stuck() == [(job, "unsettled")]


def test_missed_transitions_are_applied_in_the_name_of_who_replays(rig):
    job = rig.queued()
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    assert rig.replay(job)[0].actions == ("apply start, finish",)
    assert [t.actor for t in rig.api.history(job)[-2:]] == [user_name()] * 2
    assert rig.replay(job)[0].actions == ()


@pytest.mark.both_engines
@pytest.mark.parametrize("resubmit", [None, {}])
def test_a_lost_job_whose_record_turns_up_gets_its_true_end_and_does_not_run_again(rig, resubmit):
    job, row = lost(rig)
    rig.slurm.account("COMPLETED", Submit=row["SubmitTime"], Start=row["StartTime"])
    rig.replay(job, resubmit=resubmit)
    rig.poll()
    assert rig.end(job) == ("finished", None, 0)
    assert rig.events(job) == [*RAN, "fail", "retry", "submit", "start", "finish"]
    assert [(a.runs, a.outcome) for a in rig.attempts(job)] == [(1, "finished")]
    assert rig.stuck() == []


def test_a_lost_job_that_is_in_the_queue_after_all_is_tracked_again_and_not_resubmitted(rig):
    job, row = lost(rig)
    rig.slurm.add(101, **row)
    (result,) = rig.replay(job, resubmit={})
    assert "still has it" in result.problem
    rig.slurm.end("COMPLETED")
    rig.poll()
    assert rig.where(job) == ("finished", None)
    assert (len(rig.slurm.calls("sbatch")), rig.slurm.calls("scancel")) == (1, [])


@pytest.mark.both_engines
def test_a_job_runs_again_only_with_resubmit_and_only_once(rig):
    job, _ = lost(rig, memory="1G", time="10m")
    assert rig.replay(job)[0].actions == ()
    for _ in range(2):
        rig.replay(job, resubmit={"memory": "4G"})
    rig.poll()
    rig.replay(job, resubmit={})
    rig.poll()
    assert (rig.where(job), rig.api.get(job).attempt) == (("submitted", None), 2)
    assert {"--mem=4096M", "--time=10"} <= set(rig.slurm.calls("sbatch")[-1])


@pytest.mark.parametrize("command", ["squeue", "sacct"])
def test_nothing_is_resubmitted_unless_the_scheduler_answers(rig, command):
    job, _ = lost(rig)
    rig.slurm.fail(command, DOWN)
    assert "could not be asked" in rig.replay(job, resubmit={})[0].problem
    assert rig.where(job) == ("failed", "lost")


def test_a_cancelled_job_that_is_still_being_cleaned_up_is_not_resubmitted(rig):
    job = rig.running()
    rig.ask("cancel", job)
    rig.poll()
    rig.slurm.set(State="COMPLETING")
    assert "still has it" in rig.replay(job, resubmit={})[0].problem
    rig.slurm.set(State="CANCELLED")
    rig.replay(job, resubmit={})
    rig.poll()
    assert (rig.where(job), rig.api.get(job).wish) == (("submitted", None), None)


def test_a_dead_release_is_revived(rig):
    rig.slurm.fail("scontrol", "Access/permission denied for job 101")
    job = rig.submit()
    rig.poll()
    rig.slurm.clear_faults()
    assert rig.replay(job)[0].actions == ("revive its release",)
    rig.poll()
    assert rig.effects(job) == [("release", "superseded"), ("release", "done")]


def test_a_replay_leaves_a_submission_in_flight_to_the_daemon(rig):
    rig.slurm.fail("sbatch", TIMED_OUT)
    rig.slurm.fail("squeue", DOWN)
    job = rig.submit()
    rig.poll()
    rig.slurm.clear_faults()
    rig.replay(job, resubmit={})
    assert [attempt.outcome for attempt in rig.attempts(job)] == [None]


def test_a_replay_that_the_daemon_overtakes_writes_nothing(rig):
    job = rig.queued()
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    cluster = rig.session.cluster

    def overtaken(*arguments):
        del cluster.queue
        rig.poll()
        return cluster.queue(*arguments)

    cluster.queue = overtaken
    assert rig.replay(job)[0].actions == ()
    assert rig.events(job) == [*RAN, "finish"]


def test_one_task_of_an_array_is_resubmitted_with_its_own_memory(rig):
    ids = [job.id for job in rig.api.submit_many([{"array": "0-2"}], command="true")]
    rig.poll()
    for index in range(3):
        rig.slurm.end("OUT_OF_MEMORY", f"101_{index}")
    rig.poll()
    rig.replay(ids[0], resubmit={})
    rig.replay(ids[2], resubmit={"memory": "8G"})
    rig.poll()
    assert [rig.api.get(job).native_id for job in ids] == ["102_0", "101_1", "103_2"]
    assert [s.memory_mb for s in rig.read(jobs.get_specs, ids).values()] == [None, None, 8192]


def test_dry_runs_say_what_would_happen_and_change_nothing(rig):
    gone, _ = lost(rig)
    ending, unwanted = rig.running(), rig.queued()
    rig.slurm.end("COMPLETED", 102)
    rig.ask("cancel", unwanted)
    new = rig.submit()
    stored, calls = rig.everything(), len(rig.slurm["calls"])

    planned = rig.replay(gone, ending, resubmit={"time": "1h"}, dry_run=True)
    assert [result.actions for result in planned] == [("submit it again",), ("apply finish",)]
    assert list(dry_run(rig.context)) == [
        f"job {new}: would be submitted to hpc",
        f"job {ending}: would go from running to finished (finish)",
        f"job {unwanted}: would be sent a cancel",
    ]
    assert rig.everything() == stored
    assert {call[0] for call in rig.slurm["calls"][calls:]} == {"squeue", "sacct"}


@pytest.mark.both_engines
def test_a_lost_jobs_exit_file_that_turns_up_is_its_record(rig):
    job, _ = lost(rig)
    rig.leave_exit_file(job, status=3)
    rig.replay(job)
    assert rig.end(job) == ("failed", "exit_code", 3)
    assert rig.replay(job)[0].actions == ()


@pytest.mark.parametrize("seen", ["in the queue", "in accounting"])
def test_a_failed_job_that_someone_requeued_is_followed_and_not_run_a_third_time(rig, seen):
    job = rig.running()
    rig.slurm.end("FAILED", exit_code=256)
    rig.poll()
    assert rig.replay(job)[0].actions == ()
    if seen == "in the queue":
        rig.slurm.start(RestartCnt=1)
        rig.replay(job, resubmit={})
        rig.slurm.end("COMPLETED")
    else:
        rig.slurm.purge()
        rig.slurm.account("REQUEUED")
        rig.slurm.account("COMPLETED")
        rig.replay(job, resubmit={})
    rig.poll()
    assert [(a.runs, a.outcome) for a in rig.attempts(job)] == [(2, "finished")]


def test_a_hold_at_the_gates_is_listed_too(rig):
    job = rig.submit(group="g", hold=True)
    rig.poll()
    assert rig.stuck() == []
    rig.poll(300)
    assert rig.stuck() == [(job, "held")]


def test_replaying_what_is_stuck_polls_for_a_daemon_that_has_died_and_reruns_nothing(rig):
    job = rig.running()
    rig.slurm.end("FAILED", exit_code=256)
    leases.give_back(rig.database, rig.session.lease.holder)
    rig.api.replay(stuck=True, resubmit=True)
    assert rig.end(job) == ("failed", "exit_code", 1)
