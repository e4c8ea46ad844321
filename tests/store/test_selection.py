"""References and filters select the same jobs on both databases."""

from fnmatch import fnmatchcase

import pytest
import sqlalchemy as sa

from tracker import InputError, JobNotFoundError
from tracker.store import terms
from tracker.store.tables import JOBS


def change(rig, job, **values):
    with rig.database.write() as connection:
        terms.remove(connection, [job])
        connection.execute(JOBS.update().where(JOBS.c.id == job).values(**values))
        terms.add(connection, terms.stored(connection, [job]))


def prune(rig, *ids):
    with rig.database.write() as connection:
        connection.execute(sa.delete(JOBS).where(JOBS.c.id.in_(ids)))


def found(rig, **filters):
    return [job.id for job in rig.api.list(**filters)]


def named(rig, *references):
    return [job.id for job in rig.api.get(references)]


def test_a_range_is_the_jobs_that_exist_in_it(rig):
    rig.submit(array="1-5")
    prune(rig, 3)
    assert named(rig, "2-4", 1) == [2, 4, 1]
    assert named(rig, "4-1000000000") == named(rig, "4-" + "9" * 5000) == [4, 5]
    assert rig.api.get("3-4").id == 4
    with pytest.raises(InputError, match="1-2 is 2 jobs; name one"):
        rig.api.get("1-2")
    with pytest.raises(InputError, match="write it as 2-4"):
        named(rig, "4-2")
    with pytest.raises(JobNotFoundError, match="no job 6-9"):
        named(rig, "6-9")


def test_last_is_the_users_own_latest_submission(rig):
    with pytest.raises(JobNotFoundError, match="has submitted none"):
        named(rig, "last")
    first = rig.submit(key="last", name="2-3")
    rig.submit(array="1-2")
    change(rig, rig.submit(), owner="someone-else")
    change(rig, rig.submit(), source="buildkite")
    assert named(rig, "last") == found(rig, sweep="last") == [2, 3]
    assert found(rig, key="last") == found(rig, name="2-3") == [first]
    assert "jobs 2, 3" in rig.why(rig.submit(after_ok="last"))


def test_a_sweep_is_selected_by_any_of_its_jobs(rig):
    alone = rig.queued()
    rig.api.submit_many([{"array": "1-2"}, {}], command="true")
    rig.ask("cancel", 3)
    assert found(rig, sweep=4) == found(rig, sweep=rig.api.get(2)) == [2, 3, 4]
    assert found(rig, sweep="hpc:101") == [alone]
    assert found(rig, sweep=[1, 3]) == found(rig, sweep="1-2") == [1, 2, 3, 4]
    assert found(rig, sweep=2, state="cancelled") == found(rig, reason="user") == [3]
    prune(rig, 2)
    assert found(rig, sweep=2) == [3, 4]
    with pytest.raises(JobNotFoundError, match="no job 9"):
        found(rig, sweep=9)


def test_parameters_are_compared_as_text(rig):
    rig.submit(array="1-4")
    for job, rate in enumerate(("0.1", "0.10", "x' OR '1'='1"), 1):
        change(rig, job, parameters={"rate": rate, "state": "a,b", 'a."b': ""})
    assert found(rig, parameters={"rate": "0.10"}) == [2]
    assert found(rig, parameters={"rate": ["0.1", "x' OR '1'='1"], "state": "a,b"}) == [1, 3]
    assert found(rig, parameters={'a."b': ""}) == [1, 2, 3]
    assert found(rig, parameters={"state": "a"}) == found(rig, parameters={"Rate": "0.1"}) == []


def test_a_glob_means_what_it_does_in_a_shell(rig):
    names = [
        "a",
        "A",
        "b",
        "é",
        "ab",
        "a_b",
        "a%b",
        "a.b",
        "a\\b",
        "a[1]",
        "]",
        "-",
        "^",
        "[",
        "😀",
    ]
    rig.api.submit_many([{"name": name} for name in names], command="true")
    globs = ["*", "?", "a*", "a?b", "[a-b]", "[!a-b]", "[]]", "[!]]", "[a-]", "a[[]1]", "a[1*"]
    for glob in [*names, *globs, "[]", "[!]", "[A-Z]", "[à-ü]", "a[\\]b", "(a|b)", "*?" * 100]:
        selected = [job.name for job in rig.api.list(name=glob)]
        assert selected == [name for name in names if fnmatchcase(name, glob)], glob
    assert found(rig, name=["[^a-z]", "ab"]) == sorted([*found(rig, name="[!a-z]"), 5])


def test_a_wrong_or_empty_filter_is_refused(rig):
    for filters, message in (
        ({"name": "[z-a]"}, "runs backwards"),
        ({"reason": "timout"}, "did you mean 'timeout'"),
        ({"reason": ""}, "must not be empty"),
        ({"sweep": ""}, "must not be empty"),
        ({"sweep": []}, "must not be empty"),
        ({"sweep": "latest"}, "is not a job"),
        ({"parameters": {"rate": "\udcff"}}, "not valid UTF-8"),
    ):
        with pytest.raises(InputError, match=message):
            rig.api.list(**filters)
