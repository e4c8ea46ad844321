"""A restored database catches up from the journal, or else from the jobs' own files."""

import os
import shutil
from datetime import timedelta

import pytest

from tests.support.backups import Backup
from tracker.engine.submit import submit_batch
from tracker.engine.submit_pace import SubmitPace
from tracker.intake.catching_up.check import catch_up, caught_up
from tracker.intake.catching_up.run import redo_since_backup
from tracker.operations.pause import pause, resume
from tracker.operations.prune import prune
from tracker.operations.restore import leave_to_its_release
from tracker.store import ids, journal
from tracker.store.journal import BehindError
from tracker.store.tables import StoredComponent

QUOTA = "sbatch: error: AssocMaxSubmitJobLimit\nsbatch: error: Batch job submission failed: policy"


def restore(rig, backup):
    backup.restore(rig.database)
    return redo_since_backup(rig.context)


def restore_as_first_release(rig, backup):
    """Restore a backup, and leave only the evidence that the first release would have left."""
    backup.restore(rig.database)
    shutil.rmtree(rig.site.state / "journal")
    forget_the_position(rig)
    return redo_since_backup(rig.context)


def forget_the_position(rig):
    with rig.database.engine.begin() as connection:
        components = StoredComponent.__table__
        connection.execute(components.delete().where(components.c.name == "duty:journal"))


either_evidence = pytest.mark.parametrize("put_back", [restore, restore_as_first_release])


def end(rig, job, state="COMPLETED", status=0):
    """End a job's run, let the tracker see that, and make Slurm forget the job."""
    native_id = rig.api.get(job).native_id
    rig.leave_exit_file(job, status=status)
    rig.slurm.end(state, native_id, exit_code=status << 8)
    rig.poll()
    rig.slurm.purge(native_id)


def start(rig, *jobs):
    rig.poll()
    for job in rig.api.get(jobs):
        rig.slurm.start(job.native_id)
        rig.leave_exit_file(job.id)
    rig.poll()


def summary(rig):
    return [(j.id, j.state, j.reason, j.exit_code, j.attempt, j.wish) for j in rig.api.list()]


def journal_size(rig):
    return sum(path.stat().st_size for path in rig.site.state.glob("journal/*/*"))


def is_as_before(rig, put_back, backup):
    before, submissions = summary(rig), len(rig.slurm.calls("sbatch"))
    put_back(rig, backup)
    rig.poll()
    rig.poll()
    assert (len(rig.slurm.calls("sbatch")), rig.slurm.calls("scancel")) == (submissions, [])
    assert summary(rig) == before
    return True


@pytest.mark.both_engines
@either_evidence
def test_pending_jobs_that_have_moved_on_are_not_submitted_again(rig, put_back):
    _queued, running, finished, failed = (rig.submit() for _ in range(4))
    backup = Backup(rig.database)
    start(rig, running, finished, failed)
    end(rig, finished)
    end(rig, failed, "FAILED", 3)
    assert is_as_before(rig, put_back, backup)
    end(rig, running)
    assert rig.end(running) == ("finished", None, 0)


@either_evidence
def test_a_later_attempt_is_taken_up_and_counts_as_a_retry(rig, put_back):
    job = rig.submit(retries=1, retry_on="exit_code")
    start(rig, job)
    backup = Backup(rig.database)
    end(rig, job, "FAILED", 1)
    start(rig, job)
    assert is_as_before(rig, put_back, backup)
    end(rig, job, "FAILED", 1)
    assert rig.end(job) == ("failed", "exit_code", 1)


@either_evidence
def test_the_tasks_of_an_earlier_and_a_later_array_are_taken_up(rig, put_back):
    rig.submit(array="5-7")
    backup = Backup(rig.database)
    rig.submit(array="0-1")
    start(rig, 1, 2, 4)
    end(rig, 2)
    end(rig, 4, "FAILED", 2)
    assert is_as_before(rig, put_back, backup)
    assert [(job.array_id, job.array_index) for job in rig.api.get([4, 5])] == [(4, 0), (4, 1)]
    assert rig.submit() == 6


def test_a_job_with_no_wrapper_and_no_files_keeps_its_verdict(rig):
    job = rig.api.submit(rig.site.write("job.sh", "#!/bin/sh\ntrue\n")).id
    backup = Backup(rig.database)
    rig.poll()
    assert not list(rig.site.state.glob("jobs/0/1/*.sh"))
    rig.slurm.start()
    rig.slurm.end("TIMEOUT")
    rig.poll()
    rig.slurm.purge()
    shutil.rmtree(rig.site.state / "jobs")
    assert is_as_before(rig, restore, backup)
    assert rig.where(job) == ("failed", "timeout")


@pytest.mark.both_engines
def test_later_jobs_come_back_whole(rig):
    backup = Backup(rig.database)
    first = rig.running(key="k", name="solve", labels={"a": "b"}, group="g")
    second, cancelled, held = rig.submit(after_ok=first), rig.submit(), rig.submit(group="g")
    rig.ask("cancel", cancelled)
    rig.ask("hold", held)
    rig.slurm.add(900)
    (adopted,) = rig.api.adopt(900)
    used = max(transition.id for transition in rig.api.history(adopted))
    assert is_as_before(rig, restore, backup)

    job = rig.api.get(first)
    assert (job.name, job.labels, job.group_name) == ("solve", {"a": "b"}, "g")
    assert rig.submit(key="k", name="solve", labels={"a": "b"}, group="g") == first
    assert min(transition.id for transition in rig.api.history(first)) > used
    end(rig, first)
    rig.poll()
    assert rig.where(second) == ("submitted", None)


@pytest.mark.both_engines
def test_nothing_changes_before_the_database_has_caught_up(rig):
    rig.submit()
    backup = Backup(rig.database)
    rig.queued()
    backup.restore(rig.database)
    with pytest.raises(BehindError):
        submit_batch(rig.session, rig.now, SubmitPace(rig.session.cluster))
    assert rig.submit() == 3
    backup.restore(rig.database)
    rig.poll()
    assert (len(rig.api.list()), len(rig.slurm.calls("sbatch"))) == (3, 3)


def test_without_a_journal_later_jobs_are_tracked_or_listed_as_lost(rig):
    rig.submit(hold=True, group="g")
    backup = Backup(rig.database)
    running, waiting, _also_waiting = rig.running(), *(rig.submit(after_ok=1) for _ in range(2))
    held, gone = rig.submit(hold=True), rig.queued()
    rig.slurm.purge(rig.api.get(gone).native_id)
    restore_as_first_release(rig, backup)
    rig.poll()
    assert [rig.where(running), rig.where(held)] == [("running", None), ("held", "user")]
    assert rig.stuck() == [(waiting, "lost"), (gone, "lost")]
    assert "jobs 3 to 4" in rig.api.get(waiting).detail
    assert (rig.slurm.calls("scancel"), rig.submit()) == ([], 7)


def test_the_wrappers_of_an_earlier_database_are_not_taken_for_evidence(rig):
    backup = Backup(rig.database)
    start(rig, rig.submit(), rig.submit())
    for path in rig.site.state.glob("*/**/*.*"):
        os.utime(path, (0, 0))
    backup.restore(rig.database)
    with rig.database.write() as connection:
        journal.begin_new(connection)
    rig.submit()
    found = redo_since_backup(rig.context, restored_over={})
    assert (found.changed, found.unknown) == (set(), set())


def test_a_crash_before_the_journal_is_written_lets_no_job_run_twice(rig, monkeypatch):
    job = rig.submit()
    backup = Backup(rig.database)
    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "write", lambda *_: None)
        submit_batch(rig.session, rig.now, SubmitPace(rig.session.cluster))
    start(rig, job)
    assert is_as_before(rig, restore, backup)


def test_a_damaged_line_costs_only_what_it_said(rig):
    backup = Backup(rig.database)
    damaged, whole = rig.running(name="damaged"), rig.running(name="whole")
    (file,) = rig.site.state.glob("journal/*/*")
    file.write_bytes(file.read_bytes().replace(b'"damaged"', b"\0" * 9, 1))
    assert is_as_before(rig, restore, backup)
    assert [job.name for job in rig.api.get([damaged, whole])] == ["unknown", "whole"]


def test_a_backup_that_is_older_than_the_journal_submits_nothing(rig, monkeypatch):
    monkeypatch.setattr(journal, "_FILE_BYTES", 1)
    job = rig.submit()
    backup = Backup(rig.database)
    start(rig, job, rig.submit())
    end(rig, job)
    end(rig, 2)
    for path in rig.site.state.glob("journal/*/*"):
        os.utime(path, (0, 0))
    rig.advance(1)
    assert prune(rig.context, timedelta(0), dry_run=False) == 2
    assert len(list(rig.site.state.glob("journal/*/*"))) == 1
    restore(rig, backup)
    assert rig.stuck() == [(1, "lost"), (2, "lost")]
    assert rig.submit() == 3


def test_a_key_that_was_pruned_and_used_again_goes_to_the_later_job(rig):
    rig.ask("cancel", rig.submit(key="k"))
    backup = Backup(rig.database)
    for _ in range(2):
        rig.advance(1)
        prune(rig.context, timedelta(0), dry_run=False)
        rig.ask("cancel", rig.submit(key="k"))
    restore(rig, backup)
    assert [(job.key, job.state) for job in rig.api.list()] == [
        (key, "cancelled") for key in (None, None, "k")
    ]


def test_nothing_is_flushed_and_an_idle_poll_writes_no_line(rig, monkeypatch):
    job = rig.submit()
    monkeypatch.delattr(os, "fsync")
    start(rig, job)
    before = journal_size(rig)
    rig.poll()
    assert journal_size(rig) == before > 0


@pytest.mark.parametrize("options", [{}, {"array": "1-3"}])
def test_a_submission_that_is_refused_again_and_again_adds_no_lines(rig, options):
    rig.submit(**options)
    backup = Backup(rig.database)
    rig.slurm.fail("sbatch", QUOTA)
    rig.poll()
    before, tries = journal_size(rig), len(rig.slurm.calls("sbatch"))
    for _ in range(3):
        rig.poll(120)
    assert len(rig.slurm.calls("sbatch")) > tries
    assert journal_size(rig) == before

    rig.slurm.clear_faults()
    for _ in range(3):
        rig.poll(120)
    assert {job.state for job in rig.api.list()} == {"submitted"}
    assert is_as_before(rig, restore, backup)


def test_a_pause_and_its_end_outlast_a_restore(rig):
    job, unpaused = rig.submit(), Backup(rig.database)
    pause(rig.context, "hpc", "new disks")
    paused = Backup(rig.database)
    restore(rig, unpaused)
    rig.poll()
    assert "new disks" in rig.why(job)

    resume(rig.context, "hpc")
    restore(rig, paused)
    rig.poll()
    assert rig.where(job) == ("submitted", None)


def test_what_the_first_release_did_after_a_rollback_is_not_undone(rig):
    rig.submit()
    forget_the_position(rig)
    backup = Backup(rig.database)
    catch_up(rig.context)
    rig.advance(1)
    rig.ask("cancel", 1, rig.submit(name="given up"))

    backup.restore(rig.database)
    with rig.database.write() as connection:  # The first release knows nothing of those lines.
        journal.begin_new(connection)
    rig.advance(1)
    rig.queued(name="other")
    before = summary(rig)
    forget_the_position(rig)
    catch_up(rig.context)
    assert summary(rig)[:2] == before
    assert rig.stuck() == [(3, "lost")]  # This stands for the submission that was given up.


def test_the_first_command_after_an_upgrade_does_not_take_its_own_files_for_evidence(rig):
    rig.submit()
    shutil.rmtree(rig.site.state / "journal")
    forget_the_position(rig)
    caught_up(rig.context)
    assert rig.submit() == 2


def test_a_rollback_names_the_jobs_that_the_first_release_will_miss_and_keeps_their_ids(rig):
    moved_on, _untouched = rig.submit(), rig.submit()
    forget_the_position(rig)
    backup = Backup(rig.database)
    catch_up(rig.context)
    rig.advance(1)
    rig.ask("cancel", moved_on)
    rig.submit(array="1-2")
    last_ids = rig.read(ids.last)
    backup.restore(rig.database)
    assert leave_to_its_release(rig.context.config, last_ids) == [moved_on, 3, 4]
    assert rig.read(ids.last) == last_ids
