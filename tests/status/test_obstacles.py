"""A wait that only a person can end says so."""

import pytest

from tests.support.site import eventually
from tracker import CallError
from tracker.status.obstacles import ObstacleWatch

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
