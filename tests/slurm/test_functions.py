"""Functions run as jobs on real Slurm, with no daemon."""

import os
import time

import pytest

from tests.support.site import eventually
from tracker import CallError


def test_a_map_is_one_array_and_each_way_to_fail_reaches_its_future(site, slurm):
    def nap():
        print("going to sleep")
        open(f"asleep-{os.environ['TRACKER_JOB_ID']}", "x").close()  # noqa: PTH123
        time.sleep(600)

    with site.api.executor() as pool, site.api.executor(partition="nope") as nowhere:
        killed, cancelled, rejected = pool.submit(nap), pool.submit(nap), nowhere.submit(nap)
        mapped = pool.map(lambda _: os.environ["SLURM_ARRAY_JOB_ID"], range(5), chunksize=2)
        (array,) = set(mapped)
        assert {it.job.native_id for it in mapped.futures} == {f"{array}_{n}" for n in range(3)}

        site.until_exists("asleep-1")
        slurm.run("scancel", eventually(lambda: killed.job.native_id))
        with pytest.raises(CallError, match=r"(?s)job 1 was cancelled.*going to sleep"):
            killed.result()
        with pytest.raises(CallError, match=r"failed \(rejected\).*partition"):
            rejected.result()
        assert cancelled.cancel()
    assert cancelled.job.state == "cancelled"
    eventually(lambda: not slurm.run("squeue", "--noheader"))
