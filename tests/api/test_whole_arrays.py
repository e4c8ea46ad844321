"""What `submit` returns for an array is its first task, and as a dependency all of its tasks."""

import copy
import dataclasses
import pickle

import pytest
import sqlalchemy as sa

from tracker import InputError, Job
from tracker.store.tables import DEPENDENCIES


@pytest.fixture
def array(rig):
    return rig.api.submit(command="true", array="0-2", key="array")


def awaited(rig, job):
    query = sa.select(DEPENDENCIES).where(DEPENDENCIES.c.job_id == job.id)
    return sorted(row[1] for row in rig.read(lambda connection: connection.execute(query).all()))


def after(rig, jobs, **options):
    return awaited(rig, rig.api.submit(command="true", after_ok=jobs, **options))


@pytest.mark.both_engines
def test_a_merge_waits_for_every_task_and_does_not_run_if_the_last_fails(rig, array):
    merge = rig.api.submit(command="true", after_ok=[array])
    report = rig.api.submit(command="true", after_any=array)
    rig.poll()
    for index, verdict in enumerate(("COMPLETED", "COMPLETED", "FAILED")):
        assert [job.stage for job in rig.api.get([merge, report])] == ["waiting"] * 2
        rig.slurm.end(verdict, f"101_{index}", NodeList="n1")
        rig.poll()
        rig.admit()
    assert (rig.api.get(merge).reason, rig.api.get(report).stage) == ("dependency", "active")


@pytest.mark.both_engines
def test_which_values_stand_for_the_whole_array(rig, array):
    api = rig.api
    copies = (
        pickle.loads(pickle.dumps(array)),
        copy.copy(array),
        copy.deepcopy(array),
        dataclasses.replace(array, name="other"),
        api.get(array),
        api.get([array.tasks[0], array])[1],
        (job for job in [array]),
    )
    assert [after(rig, job) for job in copies] == [[1, 2, 3]] * len(copies)
    rows = api.submit_many([{}, {}, {"after_any": [array]}], command="true", after_ok=iter([array]))
    assert [awaited(rig, job) for job in rows] == [[1, 2, 3]] * 3
    sweep = api.submit_sweep(command="true", grid={"x": [1, 2]}, after_ok=array)
    assert [awaited(rig, job) for job in sweep] == [[1, 2, 3]] * 2

    first_tasks = (
        array.tasks[0],
        api.get(array).tasks[0],
        api.get(array.id),
        api.get([array.tasks[0], array])[0],
        api.list()[0],
        api.submit_many([{"command": "true", "array": "0-2", "key": "array"}])[0],
    )
    assert [after(rig, job) for job in first_tasks] == [[1]] * len(first_tasks)


def test_it_is_a_job_like_any_other(rig, array):
    plain = rig.api.get(array.id)
    assert isinstance(array, Job)
    assert (array == plain, plain == array, array != array.tasks[1]) == (True, True, True)
    assert ({array, plain}, plain.tasks) == ({plain}, (plain,))
    assert dataclasses.asdict(array) == dataclasses.asdict(plain)
    assert list(array.tasks) == rig.api.list()
    assert repr(array) == "<Job 1 'true[0]' pending (first of 3 tasks)>"
    with pytest.raises(dataclasses.FrozenInstanceError):
        array.state = "failed"


@pytest.mark.parametrize("method", ["hold", "release", "cancel", "wait"])
def test_an_action_takes_the_first_task_and_warns(rig, array, method):
    if method == "wait":
        rig.api.cancel(array.tasks[0], timeout=0)
        rig.poll()
    with pytest.warns(UserWarning, match="job 1 is only the first of the 3 .* job.tasks") as seen:
        result = getattr(rig.api, method)(array, timeout=0)
    assert [warning.filename for warning in seen] == [__file__]
    assert [task.wish or task.ended_at for task in result.tasks[1:]] == [None, None]
    assert (list(result.tasks), after(rig, result)) == (rig.api.get([1, 2, 3]), [1, 2, 3])
    rig.api.hold([array, *array.tasks[1:]], timeout=0)  # A warning would fail the test.


def test_an_id_that_names_only_the_first_task_is_pointed_out(rig, array):
    note = "job 1 is only the first task of its array. To wait for all, write sweep:1."
    with pytest.warns(UserWarning, match=note):
        assert after(rig, array.id) == [1]
    assert f"Note: {note}" in rig.site.run("submit", "--after-any", 1, "--", "true").stderr
    for clear in ("sweep:1", "1-1", 2, [1, 2], [1, array]):
        after(rig, clear)
    rig.api.submit_many(({"after_ok": task.id} for task in array.tasks), command="true")

    first, last, _ = rig.api.submit_many([{"array": "0-1"}, {}], command="true")
    with pytest.warns(UserWarning, match=f"write {first.id}-{last.id}"):
        after(rig, first.id)


def test_a_key_from_the_time_when_it_meant_the_first_task_is_still_known(rig, array):
    old = rig.api.submit(command="true", after_ok=array.tasks[0], key="old")
    with pytest.warns(UserWarning, match=f"job {old.id} has this key already, and depends on only"):
        assert rig.api.submit(command="true", after_ok=array, key="old") == old

    new = rig.api.submit(command="true", after_ok=array, key="new")
    again = rig.api.submit(command="true", array="0-2", key="array")
    for same in (again, array.tasks, "sweep:1"):
        assert rig.api.submit(command="true", after_ok=same, key="new") == new
    with pytest.raises(InputError, match="different job"):
        rig.api.submit(command="true", after_ok=array.tasks[0], key="new")
