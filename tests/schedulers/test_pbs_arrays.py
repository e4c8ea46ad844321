"""Native arrays on the fake PBS, which can hold and release only a whole array."""

import pytest

from tests.schedulers import test_pbs
from tests.schedulers.test_pbs import UNTIL_TOLD
from tests.support.backups import Backup
from tests.support.fake_pbs import full_id
from tests.support.site import eventually
from tracker.core.states import Action
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.pbs.adapter import Pbs

QUICK = {"poll_interval": "0.2s", "min_query_interval": "0s"}

pbs, site = test_pbs.pbs, test_pbs.site


def submit(site, array, command="true", **options):
    return site.api.submit_many([{"command": command}], array=array, **options)


def queued(site, pbs, array, **options):
    pbs.configure(scheduling=False)
    return [site.drive(task, "submitted") for task in submit(site, array, **options)]


def ranges(pbs):
    """Return the `-J` of each qsub, or None for a single job."""
    calls = [call for call in pbs["calls"] if call[0] == "qsub"]
    return [call[call.index("-J") + 1] if "-J" in call else None for call in calls]


@pytest.mark.parametrize(
    ("array", "options", "server", "expected"),
    [
        ("0-9:4", [], {}, ["0-8:4"]),
        ("1,2,9", ["-m e"], {}, ["0-2"]),
        ("5", ["-m ej"], {}, [None]),
        ("1-2", ["-r n"], {}, [None, None]),
        ("1-5", [], {"max_array_size": 3}, ["1-5", "1-2", "3-4", None]),
        ("1-2", [], {"array_refusal": "no job arrays here"}, ["1-2", None, None]),
    ],
)
def test_what_pbs_allows_decides_the_submissions(site, pbs, array, options, server, expected):
    pbs.configure(**server)
    tasks = queued(site, pbs, array, scheduler_options=options)
    assert ranges(pbs) == expected
    assert {task.attempt for task in tasks} == {1}


def test_pbs_applies_the_limit_and_a_retry_has_its_own_index(site, pbs):
    site.configure(hpc=pbs.settings | {"commands": pbs.commands, "retry_delay": "0s"} | QUICK)
    command = "echo $PBS_ARRAY_INDEX $PBS_ARRAY_ID; [ $PBS_ARRAY_INDEX != 9 ] || ! mkdir tried 2>&-"
    tasks = submit(site, "1,2,9%2", command, retries=1, retry_on="exit_code")
    tasks = site.api.wait(tasks, timeout="1m")
    assert [task.native_id for task in tasks] == [*map(full_id, ("101[0]", "101[1]", "102"))]
    assert pbs["jobs"][full_id("101[]")]["max_run_subjobs"] == "2"
    logs = [site.run("logs", task.id).stdout for task in tasks[1:]]
    assert logs == [f"2 {full_id('101[]')}\n", "9 1[].tracker.invalid\n"]


def test_without_history_a_subjob_ends_by_its_exit_file_while_its_array_runs(site, pbs):
    pbs.configure(history=False)
    command = f"[ $PBS_ARRAY_INDEX != 1 ] || {{ {UNTIL_TOLD}; }}; exit $PBS_ARRAY_INDEX"
    tasks = submit(site, "0-2", command)
    site.api.wait(tasks[::2], timeout="1m")
    assert [site.end(it) for it in tasks[::2]] == [
        ("finished", None, 0),
        ("failed", "exit_code", 2),
    ]


def test_one_queued_task_is_held_and_the_others_go_on(site, pbs):
    tasks = queued(site, pbs, "0-2", command="echo $PBS_ARRAY_INDEX >> runs")
    site.run("hold", tasks[1].id)
    assert pbs["jobs"][full_id("101[]")]["Hold_Types"] == "n"
    pbs.configure(scheduling=True)
    site.api.wait(tasks[::2], timeout="1m")
    held = site.api.get(tasks[1])
    assert (held.state, held.reason, held.native_id) == ("held", "user", full_id("102"))
    assert site.events(held)[3:] == ["hold", "withdraw", "submit", "hold"]
    assert sorted((site.folder / "runs").read_text().split()) == ["0", "2"]


def test_a_whole_array_is_held_and_released_in_place(site, pbs):
    tasks = queued(site, pbs, "0-2")
    assert {task.state for task in site.api.hold(tasks)} == {"held"}
    assert [task.native_id for task in site.api.release(tasks)] == [it.native_id for it in tasks]
    assert [call[0] for call in pbs["calls"] if call[0] in ("qhold", "qdel")] == ["qhold"]


def test_one_task_of_a_held_array_is_released(site, pbs):
    tasks = [site.drive(task, "held") for task in submit(site, "0-2", hold=True)]
    site.run("release", tasks[0].id)
    eventually(lambda: pbs["jobs"][full_id("102")]["job_state"] == "F")
    assert [site.api.get(task) for task in tasks[1:]] == tasks[1:]
    assert pbs["jobs"][full_id("101[]")]["job_state"] == "H"


def test_an_array_stays_held_until_a_withdrawn_task_has_left_it(site, pbs, monkeypatch):
    tasks = [site.drive(task, "held") for task in submit(site, "0-2", "echo >> runs", hold=True)]
    act = Pbs.act

    def refuse_cancels(self, action, realm, ids):
        refusals = dict.fromkeys(ids, ActionFailure("not now"))
        return refusals if action is Action.CANCEL else act(self, action, realm, ids)

    with monkeypatch.context() as patch:
        patch.setattr(Pbs, "act", refuse_cancels)
        site.api.release(tasks[1:], timeout=0)
        site.api.run_once()
        site.api.cancel(tasks[0], timeout=0)
        site.api.run_once()
        assert pbs["jobs"][full_id("101[]")]["job_state"] == "H"
    site.api.wait(tasks, timeout="1m")
    assert (site.folder / "runs").read_text() == "\n\n"


def test_a_restored_backup_learns_that_a_task_was_withdrawn(site, pbs):
    tasks = queued(site, pbs, "0-1")
    backup = Backup(database := site.api._context.database)
    site.api.hold(tasks[0])
    eventually(lambda: site.api.run_once() or site.api.get(tasks[0]).native_id == full_id("102"))
    backup.restore(database)
    site.api.run_once()
    assert [(job.native_id, job.state) for job in site.api.get(tasks)] == [
        (full_id("102"), "held"),
        (full_id("101[1]"), "submitted"),
    ]
    assert ranges(pbs) == ["0-1", None]


def test_a_tracked_array_is_not_adopted_a_second_time(site, pbs):
    tasks = queued(site, pbs, "0-1", name="mine")
    for found in (site.api.adopt(name="mine"), site.api.adopt("101[]")):
        assert [job.id for job in found] == [task.id for task in tasks]
    site.run("cancel", "hpc:101[]")
    assert not pbs.live_ids()
