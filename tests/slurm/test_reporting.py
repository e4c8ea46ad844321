import pytest

from tests.support.fake_cockpit import catch_up, unreliable_cockpits

pytestmark = pytest.mark.xdist_group("slurm")


def test_runs_reach_each_clustercockpit_through_an_outage_and_lost_replies(site, slurm):
    with unreliable_cockpits(site, {"scheduler": "slurm", "poll_interval": "1s"}) as cockpits:
        daemon = site.start("run")
        submit = site.api.submit
        whole = submit(command="exit 3", name="whole", scheduler_options="--exclusive")
        site.until(whole, "failed")
        tasks = site.api.submit_many([{"command": "echo $SLURM_JOB_ID", "array": "0-1"}])
        never = submit(command="true", scheduler_options="--begin=now+1hour")
        options = ("--job-name=theirs", "--partition=short", "--time=5", "--cpus-per-task=3")
        theirs = slurm.run("sbatch", "--parsable", *options, "--wrap=sleep 600")
        (adopted,) = site.api.adopt([theirs], cluster="hpc")
        site.until(never, "submitted")
        site.api.cancel([site.until(adopted, "running"), never])
        site.api.wait([*tasks, adopted, never], timeout="1m")
        daemon.terminate()
        daemon.wait()
        catch_up(site, cockpits)

    first = int(site.api.get(whole).native_id)
    array = int(site.api.get(tasks[0]).native_id.partition("_")[0])
    own_ids = [int(site.run("logs", task.id).stdout) for task in tasks]
    for cockpit in cockpits:
        assert sorted(cockpit.states) == sorted(
            [
                (first, "failed"),
                (int(theirs), "cancelled"),
                *((id_, "completed") for id_ in own_ids),
            ]
        )
        records = {record["jobId"]: record for record in cockpit.records}
        sharing = [records[n].get("shared", records[n].get("exclusive")) for n in (first, *own_ids)]
        assert sharing in ([1, 0, 0], ["none", "multi_user", "multi_user"])
        assert {records[id_]["arrayJobId"] for id_ in own_ids} == {array}
        expected = {"user": "root", "project": "root", "partition": "short", "walltime": 300}
        expected |= {"numHwthreads": 3, "resources": [{"hostname": "node1"}]}
        assert {name: records[int(theirs)][name] for name in expected} == expected
