"""No job is submitted to run twice, and none is forgotten."""

import shutil

import pytest

from tracker.store import native_ids

FAILED = "sbatch: error: Batch job submission failed: "
TIMED_OUT = FAILED + "Socket timed out on send/recv operation"
QUOTA = (
    "sbatch: error: QOSMaxSubmitJobPerUserLimit\n"
    f"{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


def test_a_job_is_submitted_held_then_released(rig):
    job = rig.queued()
    assert rig.events(job) == ["submit", "hold", "release"]
    assert rig.api.history(job)[1].reason == "handshake"
    assert rig.effects(job) == [("release", "done")]
    assert rig.slurm.job()["Reason"] == "Priority"


def test_a_job_that_landed_despite_a_time_out_is_adopted(rig):
    rig.slurm.fail("sbatch", TIMED_OUT, takes_effect=True)
    job = rig.queued()
    assert rig.api.get(job).native_id == "101"
    assert len(rig.slurm["queue"]) == len(rig.attempts(job)) == 1


@pytest.mark.both_engines
@pytest.mark.parametrize("stdout", ["", "Welcome to the cluster\n", "101\n102\n"])
def test_success_without_one_id_is_settled_by_a_poll(rig, stdout):
    rig.slurm.fail("sbatch", status=0, stdout=stdout, takes_effect=True)
    assert rig.api.get(rig.queued()).native_id == "101"
    assert len(rig.slurm["queue"]) == 1


def test_nothing_is_submitted_again_until_a_poll_is_good(rig):
    rig.slurm.fail("sbatch", TIMED_OUT, takes_effect=True)
    rig.slurm.fail("squeue", "slurm_load_jobs error: Socket timed out on send/recv operation")
    job = rig.submit()
    for _ in range(3):
        rig.restart()
        rig.poll(3600)
    assert rig.where(job) == ("pending", None)
    assert "not confirmed yet" in rig.why(job)
    rig.slurm.clear_faults()
    rig.poll(3600)
    assert rig.where(job) == ("submitted", None)
    assert len(rig.slurm.calls("sbatch")) == 1


def test_a_submission_that_lands_late_is_cancelled_and_never_released(rig):
    rig.slurm.fail("sbatch", TIMED_OUT)
    rig.slurm.fail("squeue", "slurm_load_jobs error: Socket timed out on send/recv operation")
    job = rig.submit()
    rig.tick()
    rig.slurm.clear_faults()
    rig.poll()
    assert [attempt.outcome for attempt in rig.attempts(job)] == ["abandoned", None]
    assert rig.read(native_ids.watched_tokens, "hpc", rig.now)

    first_wrapper = rig.slurm.calls("sbatch")[0][-1]
    rig.slurm.add(200, Command=first_wrapper, Reason="JobHeldUser", PriorityLong=0)
    rig.poll()
    rig.poll()
    assert (rig.slurm.job(200)["State"], rig.slurm.job(101)["State"]) == ("CANCELLED", "PENDING")
    assert rig.slurm.calls("scontrol") == [["release", "101"]]
    assert not rig.read(native_ids.watched_tokens, "hpc", rig.now)
    assert "cancelling the orphan submission 200" in rig.api.history(job)[-1].detail


def test_a_second_copy_of_one_submission_is_cancelled(rig):
    job = rig.queued()
    rig.slurm.add(102, Command=rig.slurm.job()["Command"], Reason="JobHeldUser", PriorityLong=0)
    rig.poll()
    assert rig.slurm.calls("scancel") == [["102"]]
    assert rig.where(job) == ("submitted", None)


def test_another_trackers_job_is_left_alone(rig):
    rig.queued()
    rig.slurm.add(300, Comment="tracker:" + "ab" * 10, Reason="JobHeldUser", PriorityLong=0)
    rig.poll()
    assert rig.slurm.job(300)["Reason"] == "JobHeldUser"
    assert not rig.slurm.calls("scancel")


def test_a_refusal_fails_that_job_alone_in_slurms_words(rig):
    rig.slurm.fail("sbatch", FAILED + "Invalid partition name specified", only_if="=socket")
    bad, good = rig.submit(partition="socket"), rig.submit()
    rig.poll()
    assert rig.end(bad) == ("failed", "rejected", None)
    assert "Invalid partition name specified" in rig.api.get(bad).detail
    assert rig.where(good) == ("submitted", None)


def test_a_quota_makes_jobs_wait_in_order_and_holds_up_no_other_partition(rig):
    rig.slurm.fail("sbatch", QUOTA, only_if="--partition=full")
    waiting = [job.id for job in rig.api.submit_many([{}] * 60, command="true", partition="full")]
    other = rig.submit(partition="free")
    for _ in range(40):
        rig.tick()
    assert rig.where(other) == ("submitted", None)
    assert {rig.where(job) for job in waiting} == {("pending", None)}
    assert len(rig.slurm.calls("sbatch")) == 1 + 5, "tries at 0, 2, 6, 14 and 30 seconds"
    assert "QOSMaxSubmitJobPerUserLimit" in rig.why(waiting[0])
    assert f"behind job {waiting[0]}" in rig.why(waiting[-1])

    rig.slurm.clear_faults()
    rig.poll(120)
    jobs = [rig.api.get(job) for job in waiting]
    assert [int(job.native_id) for job in jobs] == list(range(102, 162))
    assert {(job.state, job.attempt) for job in jobs} == {("submitted", 1)}


def test_a_job_whose_submission_is_always_unclear_holds_up_no_other(rig):
    rig.slurm.fail("sbatch", "Segmentation fault", status=139, only_if="--job-name=cursed")
    cursed, other = rig.submit(name="cursed"), rig.submit()
    for _ in range(30):
        rig.tick()
    assert rig.where(other) == ("submitted", None)
    assert rig.where(cursed) == ("pending", None)
    assert 2 <= len(rig.attempts(cursed)) <= 6, "it backs off"


def test_a_sites_own_refusal_is_believed_once_it_has_been_repeated(rig):
    rig.slurm.fail("sbatch", "Please give a project code.")
    job = rig.submit()
    for _ in range(30):
        rig.tick()
    assert (rig.where(job), len(rig.attempts(job))) == (("failed", "rejected"), 4)
    assert rig.api.get(job).detail == "Please give a project code."


def test_with_the_controller_down_one_job_is_tried_and_none_fails(rig):
    rig.slurm.fail("sbatch", FAILED + "Unable to contact slurm controller (connect failure)")
    rig.slurm.fail("squeue", "slurm_load_jobs error: Unable to contact slurm controller")
    jobs = [rig.submit(partition=f"p{number}") for number in range(5)]
    rig.poll()
    rig.poll(600)
    assert len(rig.slurm.calls("sbatch")) == 1
    rig.slurm.clear_faults()
    rig.poll(600)
    assert {(rig.api.get(job).state, rig.api.get(job).attempt) for job in jobs} == {
        ("submitted", 1)
    }


@pytest.mark.both_engines
def test_a_job_that_can_never_start_is_cancelled_and_fails_as_rejected(rig):
    job = rig.queued()
    rig.slurm.set(Reason="BadConstraints", PriorityLong=0)
    rig.poll()
    assert rig.end(job) == ("failed", "rejected", None)
    assert "BadConstraints" in rig.api.get(job).detail
    assert rig.slurm.job()["State"] == "CANCELLED"
    assert rig.effects(job)[-1] == ("cancel", "done")


@pytest.mark.both_engines
def test_a_work_directory_that_has_gone_fails_the_job(rig, tmp_path):
    (tmp_path / "work").mkdir()
    job = rig.submit(workdir="work")
    (tmp_path / "work").rmdir()
    rig.poll()
    assert rig.where(job) == ("failed", "rejected")
    assert "no longer exists" in rig.api.get(job).detail


def test_a_job_whose_stored_files_are_gone_fails_alone(rig):
    bad = rig.submit()
    shutil.rmtree(rig.site.state / "environments")
    good = rig.queued()
    assert (rig.where(bad), rig.where(good)) == (("failed", "rejected"), ("submitted", None))


@pytest.mark.real_exec
def test_an_environment_too_large_to_pass_fails_that_job_alone(rig):
    bad = rig.submit(env={"HUGE": "x" * 200_000})
    rig.queued()
    assert rig.where(bad) == ("failed", "rejected")


@pytest.mark.both_engines
def test_later_commands_go_to_the_cluster_that_sbatch_named(rig):
    with rig.slurm.editing() as state:
        state["routes_to"] = "alpha"
    rig.slurm.add(101, State="RUNNING", NodeList="n9")
    job = rig.queued()
    assert rig.api.get(job).native_id == "101"
    rig.ask("cancel", job)
    rig.poll()
    assert rig.where(job) == ("cancelled", "user")
    assert [(j["Cluster"], j["State"]) for j in rig.slurm["queue"]] == [
        ("home", "RUNNING"),
        ("alpha", "CANCELLED"),
    ]


@pytest.mark.both_engines
def test_an_unclear_submission_is_looked_for_on_the_clusters_that_it_asked_for(rig):
    rig.slurm.fail("sbatch", TIMED_OUT, takes_effect=True)
    job = rig.queued(scheduler_options=["--clusters=alpha,beta"])
    assert len(rig.attempts(job)) == 1
    assert rig.slurm.calls("scontrol") == [["--clusters=beta", "release", "101"]]
