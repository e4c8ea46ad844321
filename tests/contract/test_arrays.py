"""An array is one submission where the scheduler has arrays, and its tasks stay apart."""

import pytest

pytestmark = pytest.mark.not_local

NOTE = 'echo "$TRACKER_ARRAY_INDEX $SLURM_ARRAY_TASK_ID $TRACKER_JOB_ID" | tee -a runs'


def submissions(site, backend):
    return site.take_calls().count(next(iter(backend.commands)))


def runs(site):
    return sorted(int(line.split()[0]) for line in (site.folder / "runs").read_text().splitlines())


def test_an_array_with_gaps_is_one_submission_even_if_its_reply_is_lost(site, backend):
    site.fault("lost-reply", next(iter(backend.commands)))
    tasks = site.api.submit_many([{"command": NOTE}], array="0,2,7", output="out.%a")
    tasks = site.api.wait(tasks, timeout="2m")
    assert {(task.state, task.attempt) for task in tasks} == {("finished", 1)}
    assert submissions(site, backend) == (3 if backend.settings["scheduler"] == "cobalt" else 1)
    assert runs(site) == [0, 2, 7]
    assert (site.folder / "out.7").read_text() == f"7 7 {tasks[2].id}\n"


def test_a_task_that_is_held_or_cancelled_before_the_release_stays_behind(site, backend):
    tasks = site.api.submit_many([{"command": NOTE}], array="1-4", hold=True)
    for task in tasks:
        site.drive(task, "held")
    site.api.cancel(tasks[0], timeout=0)
    site.api.release(tasks[2:], timeout=0)
    site.api.wait(tasks[2:], timeout="2m")
    assert runs(site) == [3, 4]
    assert [site.end(task)[:2] for task in tasks[:2]] == [("cancelled", "user"), ("held", "user")]
    site.api.release(tasks[1])
    assert site.api.wait(tasks[1], timeout="2m").state == "finished"
    assert runs(site) == [2, 3, 4]


@pytest.mark.not_remote
def test_tasks_can_be_submitted_alone(site, backend):
    site.use(backend, max_array_size=1)
    script = site.write("job.sh", f"#!/bin/sh\n#SBATCH --array=3-4\n{NOTE}\n")
    tasks = site.api.wait(site.api.submit_many([{"script": script}], array="3-4"), timeout="2m")
    assert submissions(site, backend) == 2
    assert [site.run("logs", it.id).stdout for it in tasks] == ["3 3 1\n", "4 4 2\n"]
    assert runs(site) == [3, 4]
