"""A wait says what holds its jobs up."""

import pytest

from tests.support.site import eventually
from tracker import CallError, WaitTimeoutError
from tracker.status.obstacles import ObstacleWatch
from tracker.store import faults

REFUSED = "sbatch: error: Batch job submission failed: "
UNREACHABLE = "Unable to contact slurm controller (connect failure)"
LAUNCH_FAILED = {"Reason": "launch failed requeued held", "PriorityLong": 0}


def test_each_obstacle_of_a_sweep_is_named_once(rig):
    rig.queued(array="0-3")
    rig.submit(hold=True)
    rig.poll()
    watch = ObstacleWatch(rig.context)
    assert list(watch.news(rig.api.list())) == []
    rig.slurm.set("101_1", **LAUNCH_FAILED)
    rig.slurm.set("101_2", **LAUNCH_FAILED)
    rig.slurm.set("101_3", Reason="PartitionTimeLimit")
    rig.poll()
    held, hopeless = watch.news(rig.api.list())
    assert held.startswith("job 2 is held by the scheduler (PENDING (launch failed")
    assert hopeless.endswith("`tracker cancel 4`")
    assert list(watch.news(rig.api.list())) == []


def news_after(rig, watch, seconds):
    rig.advance(seconds)
    return list(watch.news(rig.api.list()))


def test_an_outage_is_named_once_it_has_lasted(rig):
    rig.running()
    watch = ObstacleWatch(rig.context)
    rig.slurm.fail("squeue", UNREACHABLE)
    rig.poll()
    assert news_after(rig, watch, 0) == []
    rig.slurm.clear_faults()
    rig.poll()
    assert news_after(rig, watch, 0) == []

    rig.slurm.fail("squeue", UNREACHABLE)
    rig.poll()
    assert news_after(rig, watch, 0) + news_after(rig, watch, 9) == []
    (warning,) = news_after(rig, watch, 1)
    assert warning.startswith("the wait lasts until hpc can be reached again: ")
    assert "Unable to contact" in warning
    assert news_after(rig, watch, 60) == []


def test_a_pause_is_named_only_to_a_wait_for_a_pending_job(rig):
    rig.running()
    rig.api.pause("hpc")
    watch = ObstacleWatch(rig.context)
    assert news_after(rig, watch, 0) + news_after(rig, watch, 10) == []
    rig.submit()
    (warning,) = news_after(rig, watch, 1) + news_after(rig, watch, 10)
    assert warning.endswith("`tracker resume --cluster hpc`")


def test_a_fault_is_named_on_one_line_and_only_to_a_wait_for_its_job(rig):
    other, job = rig.running(), rig.submit()
    rig.slurm.fail("sbatch", f"\x1b[2J\n{REFUSED}{UNREACHABLE}")
    rig.poll()
    watches = {job: ObstacleWatch(rig.context), other: ObstacleWatch(rig.context)}
    for _ in range(2):
        rig.advance(10)
        news = {id_: list(watch.news(rig.api.get([id_]))) for id_, watch in watches.items()}
    (warning,) = news[job]
    assert warning.startswith(f"job {job} waits, since it could not be submitted: ")
    assert warning.isprintable()
    assert news[other] == []


def test_a_quota_is_no_obstacle(rig):
    job = rig.submit()
    rig.slurm.fail(
        "sbatch",
        f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{REFUSED}Job violates accounting/QOS policy",
    )
    rig.poll()
    assert rig.read(faults.of_job, job).step == "quota"
    watch = ObstacleWatch(rig.context)
    assert news_after(rig, watch, 0) + news_after(rig, watch, 10) == []


@pytest.mark.parametrize(
    "wait",
    [
        lambda api, job: api.wait(job, timeout=0),
        lambda api, job: list(api.as_completed([job], timeout=0)),
        lambda api, job: list(api.follow(job, timeout=0)),
    ],
    ids=["wait", "as_completed", "follow"],
)
def test_a_program_that_waits_is_warned_of_its_held_job(rig, wait):
    job = rig.queued()
    rig.slurm.set(**LAUNCH_FAILED)
    rig.poll()
    with pytest.warns(match="`tracker release 1`") as caught, pytest.raises(WaitTimeoutError):
        wait(rig.api, job)
    assert [warning.filename for warning in caught] == [__file__]
    assert rig.api.wait_submitted(job).state == "held"  # That wait is over, so it has no warning.


def test_a_future_warns_of_its_held_job(rig, recwarn):
    future = rig.api.executor().submit(abs, -1)
    rig.poll()
    rig.slurm.set(**LAUNCH_FAILED)
    rig.poll()
    eventually(lambda: recwarn.list)
    assert "`tracker release 1`" in str(recwarn.pop().message)
    rig.ask("cancel", 1)
    rig.poll()
    with pytest.raises(CallError, match="cancelled"):
        future.result(timeout=60)
