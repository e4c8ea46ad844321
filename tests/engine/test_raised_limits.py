"""A retry can ask for more memory or time than the attempt that ran out of it."""

import pytest

from tracker.core.errors import InputError


def run_out(rig, job, state, **fields):
    """End the job's attempt, and return the flags for memory and time of the latest submission."""
    native_id = rig.api.get(job).native_id
    rig.slurm.start(native_id, **fields)
    rig.slurm.end(state, native_id)
    rig.poll()
    rig.poll(600)
    return [flag for flag in rig.slurm.calls("sbatch")[-1] if flag.startswith(("--mem", "--time"))]


def test_memory_is_raised_up_to_its_cap_and_then_the_job_fails_and_says_why(rig):
    job = rig.queued(memory="1G", retries=5, retry_memory_factor=2, retry_memory_cap="3G")
    assert run_out(rig, job, "OUT_OF_MEMORY") == ["--mem=2048M"]
    assert run_out(rig, job, "OUT_OF_MEMORY") == ["--mem=3072M"]
    run_out(rig, job, "OUT_OF_MEMORY")
    assert rig.where(job) == ("failed", "out_of_memory")
    assert "not raised, since 3G has reached the cap" in rig.why(job)


@pytest.mark.both_engines
def test_an_amount_that_no_option_gave_is_taken_from_the_scheduler(rig):
    job = rig.queued(retries=2, retry_memory_factor=1.5, retry_time_factor=2)
    two_nodes = {"tres-alloc": "cpu=2,mem=4G,node=2"}
    assert run_out(rig, job, "OUT_OF_MEMORY", **two_nodes) == ["--mem=3072M"]
    assert run_out(rig, job, "TIMEOUT") == ["--mem=3072M", "--time=20"]


@pytest.mark.both_engines
@pytest.mark.parametrize(("retry_on", "attempts"), [([], 1), (["timeout"], 2)])
def test_a_limit_that_is_not_known_is_not_raised(rig, retry_on, attempts):
    job = rig.queued(retries=1, retry_time_factor=2, retry_on=retry_on)
    rig.slurm.set(TimeLimit="UNLIMITED")
    rig.poll()
    assert run_out(rig, job, "TIMEOUT") == []
    assert rig.api.get(job).attempt == attempts
    assert any("amount is not known" in (step.detail or "") for step in rig.api.history(job))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"retry_memory_factor": 2}, "needs retries"),
        ({"retries": 1, "retry_time_cap": "1h"}, "needs retry_time_factor"),
        ({"retries": 1, "retry_time_factor": 1}, "greater than 1"),
        ({"retries": 1, "retry_time_factor": "nan"}, "retry_time_factor"),
        ({"retries": 1, "time": "2h", "retry_time_factor": 2, "retry_time_cap": "1h"}, "less than"),
    ],
)
def test_options_that_could_raise_nothing_are_refused(rig, options, complaint):
    with pytest.raises(InputError, match=complaint):
        rig.submit(**options)
