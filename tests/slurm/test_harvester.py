"""Harvester's plugins, with stand-in workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harvester import new_worker, queue_on
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")

TEMPLATE = """#!/bin/bash
#SBATCH -N {nNode} --cpus-per-task={nCorePerNode}
#SBATCH -o {accessPoint}/out.txt
echo "${SLURM_CPUS_PER_TASK} cores" >> runs
[ {workerID} = 9 ] && exec sleep 600
exit {workerID}
"""


@pytest.mark.parametrize("daemon", [False, True], ids=["no daemon", "a daemon"])
def test_three_threads_submit_check_and_kill_workers(site, slurm, daemon):
    queue = queue_on(site, TEMPLATE)
    queue.settings |= {"nCore": 2, "nCorePerNode": 2}
    if daemon:
        site.start("run")
        eventually(lambda: site.api.health().attended)
    good, bad, endless = (new_worker(site, number) for number in (0, 3, 9))
    held, unwanted = (
        new_worker(site, number, batchID=slurm.run("sbatch", "--parsable", "-H", "--wrap=true"))
        for number in (1, 2)
    )
    odd = [new_worker(site, 4, batchID=id_) for id_ in ("987654", "0", "9999999999", "x")]
    with ThreadPoolExecutor(3) as threads:
        submitted = threads.submit(queue.submit, good, bad, endless)
        checked = threads.submit(queue.statuses, *odd, held)
        killed = threads.submit(queue.kill, unwanted)
    assert submitted.result() == [(True, "")] * 3
    assert (checked.result(), killed.result()) == ([*[None] * 4, "submitted"], [True])

    assert queue.submit(new_worker(site, 0)) == [(True, "")]
    expected = ["finished", "failed", "running", "cancelled"]
    eventually(lambda: queue.statuses(good, bad, endless, unwanted) == expected)
    assert (good.folder / "runs").read_text() == "2 cores\n"
    assert queue.sweep(endless) is False
    assert queue.kill(good, endless, held) == [True] * 3
    assert (queue.sweep(endless), endless.folder.exists()) == (True, False)
    assert not slurm.run("squeue", "--noheader")
