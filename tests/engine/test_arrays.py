"""An array is one submission to Slurm, and a job for each task to us."""

import pytest

from tracker import InputError
from tracker.status import explain

TIMED_OUT = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
QUOTA = "sbatch: error: AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed: policy"


def array(rig, text, **options):
    return [job.id for job in rig.api.submit_many([{"array": text}], command="true", **options)]


def asked_for(rig):
    flags = (flag for call in rig.slurm.calls("sbatch") for flag in call)
    return [flag.removeprefix("--array=") for flag in flags if flag.startswith("--array=")]


@pytest.mark.both_engines
@pytest.mark.real_exec
def test_one_submission_and_one_release_for_all_of_it(rig):
    ids = array(rig, "1-600,900-904:2%10")
    rig.poll()
    assert asked_for(rig) == ["1-600,900-904:2%10"]
    assert rig.slurm.calls("scontrol") == [["release", "101"]]
    last = rig.api.get("hpc:101_904")
    assert (last.id, last.state, last.array_id, last.array_index) == (603, "submitted", 1, 904)
    assert [job.id for job in rig.api.get(["hpc:101"])] == ids


@pytest.mark.parametrize("wish", ["hold", "cancel"])
def test_a_task_that_is_held_or_cancelled_in_flight_is_not_released(rig, monkeypatch, wish):
    cluster, submit_one = rig.session.cluster, rig.session.cluster.submit
    ids = array(rig, "0-2")
    monkeypatch.setattr(cluster, "submit", lambda it: (rig.ask(wish, ids[1]), submit_one(it))[1])
    rig.poll()
    assert rig.slurm.calls("scontrol") == [["release", "101_0,101_2"]]


def test_a_task_is_cancelled_alone_and_needs_no_trace(rig):
    ids = array(rig, "0-2")
    rig.poll()
    rig.ask("cancel", ids[1])
    rig.tick()
    assert rig.slurm.calls("scancel") == [["101_1"]]
    rig.slurm.purge("101_1")
    rig.slurm.account("PENDING", "101_[0-2]", NodeList="None assigned")
    rig.tick()
    assert [rig.where(job)[0] for job in ids] == ["submitted", "cancelled", "submitted"]


def test_a_task_that_someone_else_cancels_out_of_its_range_is_cancelled_not_lost(rig):
    ids = array(rig, "0-2")
    rig.poll()
    rig.slurm.start("101_0")
    rig.poll()
    rig.slurm.purge("101_0")
    rig.slurm.purge("101_1")
    rig.poll()
    rig.poll(300)
    assert [rig.where(job) for job in ids[:2]] == [("failed", "lost"), ("cancelled", "scheduler")]


@pytest.mark.both_engines
def test_tasks_that_share_a_row_in_accounting_each_get_its_end(rig):
    ids = array(rig, "0-3")
    rig.poll()
    for index in range(4):
        rig.slurm.purge(f"101_{index}")
    rig.slurm.account("COMPLETED", "101_0")
    rig.slurm.account("CANCELLED by 0", "101_[0-1,2-3%2]", NodeList="None assigned")
    rig.poll()
    assert [rig.where(job)[0] for job in ids] == ["finished", *["cancelled"] * 3]
    assert rig.slurm.calls("sacct")[0][-1] == "--jobs=101"


def test_an_array_whose_submission_timed_out_is_adopted_whole(rig):
    rig.slurm.fail("sbatch", TIMED_OUT, takes_effect=True)
    ids = array(rig, "0-2")
    rig.poll()
    assert [rig.api.get(job).native_id for job in ids] == ["101_0", "101_1", "101_2"]
    assert asked_for(rig) == ["0-2"]


@pytest.mark.both_engines
def test_a_retried_task_keeps_to_the_arrays_limit(rig):
    ids = array(rig, "0-3%2", retries=1)
    rig.poll()
    rig.slurm.purge("101_0")
    rig.slurm.account("NODE_FAIL", "101_0")
    rig.poll()
    rig.poll()
    assert "2 at a time" in rig.why(ids[0])
    for task in ("101_1", "101_2"):
        rig.slurm.end("COMPLETED", task)
    rig.poll()
    assert asked_for(rig) == ["0-3%2", "0%2"]


@pytest.mark.cluster(max_active=3)
def test_an_array_goes_in_parts_under_a_clusters_limit(rig):
    array(rig, "0-4")
    rig.poll()
    for task in ("101_0", "101_1"):
        rig.slurm.end("COMPLETED", task)
    rig.poll()
    assert asked_for(rig) == ["0-2", "3-4"]


def test_an_array_that_is_too_large_for_a_quota_is_tried_in_smaller_parts(rig):
    rig.slurm.fail("sbatch", QUOTA, only_if="--array=0-7")
    array(rig, "0-7")
    rig.poll()
    rig.poll()
    assert asked_for(rig)[:2] == ["0-7", "0-3"]
    assert len(rig.api.list(state="submitted")) == len(rig.slurm["queue"]) == 8


def test_an_array_behind_a_dependency_is_still_one_submission(rig):
    parent = rig.running()
    array(rig, "0-599", after_ok=parent)
    rig.slurm.end("COMPLETED")
    rig.poll()
    rig.poll()
    assert asked_for(rig) == ["0-599"]


def test_a_key_stands_for_the_whole_array(rig):
    assert array(rig, "0-2", key="k") == array(rig, "0,1,2", key="k") == [1, 2, 3]
    assert len(rig.api.list(key="k")) == 3
    for other in ("0-3", None):
        with pytest.raises(InputError, match="different job"):
            array(rig, other, key="k")


@pytest.mark.both_engines
def test_held_tasks_do_not_use_up_the_arrays_limit(rig):
    ids = array(rig, "0-3%2", hold=True, retries=1)
    rig.poll()
    rig.slurm.purge("101_3")
    rig.slurm.account("NODE_FAIL", "101_3")
    rig.poll()
    rig.poll()
    assert rig.api.get(ids[3]).native_id == "102_3"


@pytest.mark.both_engines
def test_releasing_held_tasks_keeps_a_limit_that_the_tracker_applies(rig):
    rig.cluster_settings["max_array_size"] = 1
    rig.reconfigure()
    ids = array(rig, "0-4%2")
    rig.poll()
    rig.ask("hold", *ids)
    for _ in range(3):
        rig.poll()
    assert {rig.where(job) for job in ids} == {("held", "user")}
    rig.ask("release", *ids)
    rig.poll()
    states = [(job.state, job.wish) for job in rig.api.get(ids)]
    assert states == [("submitted", None)] * 2 + [("pending", None)] * 3
    assert [job["State"] for job in rig.slurm["queue"]] == ["PENDING"] * 2 + ["CANCELLED"] * 3
    rig.slurm.start()
    rig.slurm.end("COMPLETED")
    rig.poll()
    assert [job.state for job in rig.api.get(ids)][1:] == ["submitted"] * 2 + ["pending"] * 2


@pytest.mark.both_engines
@pytest.mark.parametrize(("size", "warnings"), [(3, 1), (6, 0)])
def test_a_release_warns_if_the_scheduler_limits_each_submission_by_itself(rig, size, warnings):
    rig.cluster_settings["max_array_size"] = size
    rig.reconfigure()
    ids = array(rig, "0-5%2", hold=True)
    rig.poll()
    rig.poll()
    rig.ask("release", *ids)
    rig.poll()
    found = list(explain.exceeded_limits(rig.context, rig.api.get(ids)))
    assert [text.startswith("up to 4 tasks of") for text in found] == [True] * warnings
