"""Retries, dependencies, groups and a cluster's own limits."""

import pytest

from tracker.store import queries


def fail(rig, job, state, **fields):
    """Ends its latest attempt, with only accounting left to say how."""
    native_id = rig.api.get(job).native_id
    rig.slurm.purge(native_id)
    rig.slurm.account(state, native_id, **fields)
    rig.poll()


@pytest.mark.both_engines
def test_a_node_failure_is_retried_with_back_off_until_the_retries_are_used(rig):
    job = rig.running(retries=2)
    for delay in (10, 20):
        fail(rig, job, "NODE_FAIL")
        assert rig.where(job) == ("pending", "node_failure")
        assert f"another try in {delay}s" in rig.why(job)
        rig.tick(delay - 1)
        assert rig.where(job)[0] == "pending"
        rig.tick(1)
        assert rig.where(job)[0] == "held"
    fail(rig, job, "NODE_FAIL")
    assert rig.where(job) == ("failed", "node_failure")
    assert [(a.native_id, a.outcome) for a in rig.attempts(job)] == [
        (str(native_id), "failed") for native_id in (101, 102, 103)
    ]


@pytest.mark.parametrize(
    ("retry_on", "state", "then"),
    [
        ([], "FAILED", "failed"),
        ([], "TIMEOUT", "failed"),
        ([], "PREEMPTED", "pending"),
        (["exit_code"], "FAILED", "pending"),
        (["exit_code"], "NODE_FAIL", "pending"),
        (["exit_code"], "CANCELLED", "cancelled"),
    ],
)
def test_retry_on_widens_what_is_retried(rig, retry_on, state, then):
    job = rig.running(retries=1, retry_on=retry_on)
    fail(rig, job, state, ExitCode="3:0")
    assert rig.where(job)[0] == then


def test_a_lost_job_is_not_retried(rig):
    job = rig.running(retries=3, retry_on="exit_code,signal,timeout,scheduler")
    rig.slurm.purge()
    rig.poll()
    rig.poll(300)
    assert rig.where(job) == ("failed", "lost")


def test_a_cancel_beats_the_retry_policy(rig):
    job = rig.running(retries=3)
    rig.ask("cancel", job)
    fail(rig, job, "NODE_FAIL")
    assert rig.where(job) == ("failed", "node_failure")


@pytest.mark.both_engines
@pytest.mark.cluster(retry_delay="1h")
def test_an_attempt_that_slurm_requeues_after_we_gave_it_up_is_cancelled(rig):
    job = rig.running(retries=1)
    rig.slurm.end("NODE_FAIL")
    rig.poll()
    rig.poll(300)
    assert rig.where(job) == ("pending", "node_failure")
    rig.queued()
    rig.slurm.set(State="PENDING", RestartCnt=1, NodeList="")
    rig.poll()
    assert rig.slurm.calls("scancel") == [["101"]]


@pytest.mark.both_engines
def test_dependencies_are_settled_from_the_database_long_after_slurm_has_forgotten(rig):
    parent = rig.running()
    needs_ok, needs_end = rig.submit(after_ok=parent), rig.submit(after_any=parent)
    grandchild = rig.submit(after_ok=[needs_ok])
    rig.poll()
    assert len(rig.slurm.calls("sbatch")) == 1
    assert f"waits for the end of job {parent}" in rig.why(needs_ok)

    fail(rig, parent, "FAILED", ExitCode="1:0")
    late = rig.submit(after_ok="hpc:101")
    rig.poll()
    rig.poll()
    assert {rig.where(job) for job in (needs_ok, grandchild, late)} == {("cancelled", "dependency")}
    assert rig.where(needs_end) == ("submitted", None)
    assert not [flag for call in rig.slurm.calls("sbatch") for flag in call if "--depend" in flag]


def test_a_job_waits_for_all_that_it_depends_on_and_through_their_retries(rig):
    first, second = rig.running(), rig.running(retries=1)
    child = rig.submit(after_ok=f"{first}\n{second}")
    fail(rig, first, "COMPLETED")
    fail(rig, second, "PREEMPTED")
    rig.poll()
    assert rig.where(child) == ("pending", None)
    fail(rig, second, "COMPLETED")
    rig.poll()
    assert rig.where(child) == ("submitted", None)


@pytest.mark.both_engines
@pytest.mark.cluster(more={"groups": {'"*"': {"max_active": 1}, '"big-*"': {"max_active": 2}}})
def test_each_group_takes_its_jobs_first_in_first_out(rig):
    held = rig.submit(group="a", hold=True)
    ids = [rig.submit(group=group) for group in ("a", "a", "a", "b", "big-x", "big-x", "big-x")]

    def in_the_queue():
        rig.poll()
        return [ids.index(job.id) for job in rig.api.list(state="submitted")]

    assert in_the_queue() == [0, 3, 4, 5]
    assert f"busy with job {ids[0]}" in rig.why(ids[1])
    assert "takes no slot" in rig.why(held)
    rig.ask("cancel", ids[1])
    fail(rig, ids[0], "COMPLETED")
    assert in_the_queue() == [2, 3, 4, 5]


@pytest.mark.both_engines
@pytest.mark.cluster(max_active=2)
def test_a_clusters_limit_holds_and_a_free_place_is_filled_in_the_same_pass(rig):
    ids = [rig.submit() for _ in range(4)]
    rig.poll()
    assert [job.id for job in rig.api.list(state="pending")] == ids[2:]
    assert "max_active of 2" in rig.why(ids[2])
    fail(rig, ids[0], "COMPLETED")
    assert [job.id for job in rig.api.list(state="pending")] == ids[3:]


@pytest.mark.both_engines
@pytest.mark.cluster(cancel_suspended=True)
def test_a_cluster_can_cancel_what_gets_suspended(rig):
    job = rig.running()
    rig.slurm.set(State="SUSPENDED")
    rig.poll()
    assert rig.where(job) == ("cancelled", "suspended")


@pytest.mark.both_engines
def test_jobs_that_wait_only_for_a_held_job_leave_the_daemon_idle(rig):
    rig.submit(after_ok=rig.submit(hold=True))
    rig.poll()
    assert not rig.read(queries.can_progress, "hpc", rig.now)
