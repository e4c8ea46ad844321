"""The ids in `--dependency` are Slurm's, but the tracker's must not lead to the wrong job."""

import pytest

from tracker.core.errors import InputError, TrackerError
from tracker.intake import dependency_ids
from tracker.schedulers.slurm import dependencies

TWO_DAYS = 2 * 86400


def resolve(rig, text, prefer_slurm=False):
    cluster = rig.context.clusters["hpc"]
    return dependency_ids.resolve(rig.context, cluster, "", text, prefer_slurm=prefer_slurm)


def parts(found):
    return found.after_ok, found.after_any, found.for_slurm


@pytest.mark.parametrize(
    ("text", "passed"),
    [
        ("afterok:77:78,singleton", "afterok:77,afterok:78,singleton"),
        ("77", "afterany:77"),
        ("after:77+10?AfterNotOK:78", "after:77+10?afternotok:78"),
    ],
)
def test_slurms_ids_are_passed_on(rig, text, passed):
    rig.slurm.add(77)
    rig.slurm.add(78)
    found = resolve(rig, text)
    assert (parts(found), found.notes) == (([], [], passed), [])


def test_the_trackers_ids_become_its_own_dependencies_with_a_note(rig):
    first = rig.submit(name="first")
    tasks = [job.id for job in rig.api.submit_many([{"command": "true", "array": "1-3"}])]
    rig.slurm.add(77)
    found = resolve(rig, f"afterany:{first}:77,afterok:{tasks[0]}")
    assert parts(found) == (tasks, [first], "afterany:77")
    assert "the tracker's job 1 (first)" in found.notes[0]
    assert resolve(rig, "afterok:3\n4").after_ok == [3, 4]


def test_an_id_that_both_use_is_refused_until_one_job_is_long_over(rig):
    rig.ask("cancel", rig.submit(name="mine"))
    rig.slurm.add(1, Name="theirs")
    with pytest.raises(InputError, match=r"job 1 \(mine\) or Slurm's \(theirs\)"):
        resolve(rig, "afterok:1")
    rig.advance(TWO_DAYS)
    found = resolve(rig, "afterok:1")
    assert parts(found) == ([], [], "afterok:1")
    assert "Slurm's id" in found.notes[0]


@pytest.mark.both_engines
def test_an_old_job_in_accounting_does_not_hide_the_trackers(rig):
    rig.slurm.account("COMPLETED", 1)
    rig.advance(TWO_DAYS)
    assert parts(resolve(rig, f"afterok:{rig.submit()}")) == ([1], [], "")


def test_a_job_that_has_the_same_id_in_both_is_no_problem(rig):
    with rig.slurm.editing() as state:
        state["next_id"] = 1
    rig.queued()
    assert parts(resolve(rig, "afterok:1")) == ([1], [], "")
    assert parts(resolve(rig, "afterok:1", prefer_slurm=True)) == ([], [], "afterok:1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("afterok:9", "there is no job 9"),
        ("afterok:", "lacks a job's id"),
        ("", "lacks a job's id"),
        ("afterokk:1", "did you mean 'afterok'"),
        ("afterok:1,afterok:1?afterok:1", "not both"),
        ("afternotok:1", "1 is the tracker's id"),
        ("afterok:1?afterany:1", "1 is the tracker's id"),
    ],
)
def test_what_could_start_the_job_too_early_is_refused(rig, text, message):
    rig.submit()
    with pytest.raises(InputError, match=message):
        resolve(rig, text)


def test_nothing_is_guessed_while_slurm_is_down(rig):
    rig.slurm.fail("squeue", "Unable to contact slurm controller")
    with pytest.raises(TrackerError, match="cannot ask Slurm"):
        resolve(rig, f"afterok:{rig.submit()}")


def test_a_failure_that_slurm_has_forgotten_is_known_from_the_trackers_records(rig):
    rig.running()
    rig.slurm.end("FAILED", exit_code=256)
    rig.poll()
    rig.slurm.purge()
    with pytest.raises(InputError, match="afterok:101 can never be met"):
        resolve(rig, "afterok:101")
    assert resolve(rig, "afternotok:101").for_slurm == "afternotok:101"


def test_a_job_is_not_submitted_after_slurm_has_forgotten_that_its_dependency_failed(rig):
    job = rig.submit(scheduler_options=["--dependency=afterok:77"])
    rig.slurm.account("FAILED", 77, ExitCode="1:0")
    rig.poll()
    assert rig.where(job) == ("failed", "rejected")
    assert "can never be met" in rig.api.get(job).detail
    assert not rig.slurm.calls("sbatch")


def test_a_task_is_named_with_its_index_and_a_whole_array_without():
    assert [c.job for c in dependencies.parse("afterok:7_2:8_*:009")] == ["7_2", "8", "9"]
