import os
from datetime import timedelta

from tracker.operations.prune import prune
from tracker.store import jobs, outbox

DAY = 86400


def pruned(rig, **options):
    prune(rig.context, timedelta(days=1), **{"dry_run": False} | options)
    return [job.id for job in rig.api.list()]


def files(rig):
    return sorted(
        path.relative_to(rig.site.state).parts[0]
        for path in rig.site.state.rglob("*")
        if path.is_file()
    )


def test_old_jobs_go_with_their_history_and_the_files_that_only_they_used(rig):
    script = rig.site.write("job.sh", "true")
    old, live = (
        job.id for job in rig.api.submit_many([{"script": script, "key": "k"}, {"script": script}])
    )
    os.utime(next(rig.site.state.glob("scripts/*/job.sh")), (0, 0))
    rig.poll()
    rig.ask("cancel", old)
    rig.poll()
    assert pruned(rig) == [old, live], "it is not old enough"
    rig.advance(2 * DAY)
    assert pruned(rig, dry_run=True) == [old, live]
    assert pruned(rig) == [live]
    assert files(rig) == ["environments", "jobs", "journal", "scripts"]

    rig.ask("cancel", live)
    rig.poll()
    rig.advance(2 * DAY)
    assert (pruned(rig), files(rig)) == ([], ["journal"])
    assert "job.sh" not in next(rig.site.state.glob("journal/*/*")).read_text()
    assert rig.read(outbox.waiting, "cluster:hpc") == rig.attempts(old) == []
    assert rig.submit(key="k") > live


def test_a_job_that_something_still_needs_is_kept(rig):
    parent, free = rig.submit(), rig.submit()
    child = rig.submit(after_any=parent, hold=True)
    first_task, live_task = (job.id for job in rig.api.submit_many([{"array": "0-1"}], command="x"))
    unclean = rig.submit(cleanup="true")
    rig.admit()
    rig.ask("cancel", parent, free, first_task, unclean)
    rig.advance(2 * DAY)
    assert pruned(rig) == [parent, child, first_task, live_task, unclean]


def test_a_job_whose_submission_may_yet_land_is_kept(rig):
    rig.slurm.fail("sbatch", "Batch job submission failed: Socket timed out")
    job = rig.submit()
    rig.tick()
    rig.ask("cancel", job)
    rig.poll()
    assert rig.read(jobs.get, job).state == "cancelled"
    assert prune(rig.context, timedelta(0), dry_run=False) == 0
    rig.advance(300)
    assert prune(rig.context, timedelta(0), dry_run=False) == 1


def test_a_failure_is_kept_while_a_job_that_it_blocks_could_be_replayed(rig):
    parent = rig.submit()
    rig.ask("cancel", parent)
    rig.advance(2 * DAY)
    child = rig.submit(after_ok=parent)
    rig.admit()
    assert rig.where(child) == ("cancelled", "dependency")
    assert pruned(rig) == [parent, child]
    rig.advance(2 * DAY)
    assert pruned(rig) == []
