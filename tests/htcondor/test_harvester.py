"""Harvester's plugins, with stand-in workers."""

from pathlib import Path

import pytest

from tests.support.harvester import new_worker, queue_on
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("htcondor")

TEMPLATE = """executable = /bin/echo
arguments = {workerID}
initialdir = {accessPoint}
output = {logDir}/{logSubdir}/$(Cluster).$(Process).out
requirements = false
queue 1
"""


def test_a_worker_that_htcondor_holds_is_cancelled_and_no_other_schedds_is(site, pool):
    queue, worker = queue_on(site, TEMPLATE), new_worker(site, 1)
    assert queue.submit(worker, logDir=str(site.folder), logBaseURL="http://logs") == [(True, "")]
    output = pool.run("condor_q", worker.batchID, "-af", "Out")
    assert worker.log_files == {"stdout": output.replace(str(site.folder), "http://logs")}
    assert Path(output).parent.is_dir()

    elsewhere = new_worker(site, 2, batchID=worker.batchID, submissionHost="other,pool")
    assert (queue.statuses(elsewhere), queue.kill(elsewhere)) == ([None], [False])

    pool.hold(worker.batchID)
    eventually(lambda: "held (scheduler)" in queue.check(worker)[0][1])
    assert site.api.get(1).wish is None
    queue.settings["heldTimeout"] = 0
    eventually(lambda: queue.statuses(worker) == ["cancelled"])
