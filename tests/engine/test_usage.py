"""Each run gets one row of usage, whose figures are fetched after its verdict."""

import threading
from datetime import timedelta

import pytest

from tests.support.backups import Backup
from tracker.core.request import JobFilter
from tracker.engine.collect_usage import ask_again, catch_up, collect_due
from tracker.intake.catching_up import run as restoring
from tracker.status import usage
from tracker.store import pruning


def rows(rig, *columns):
    found = usage.runs(rig.context, JobFilter())
    return [tuple(getattr(run, name) for name in columns) for run in found]


@pytest.mark.both_engines
def test_each_requeue_and_retry_has_its_own_row(rig):
    job = rig.running(retries=1, retry_on=["timeout"], labels={"a": "b"})
    rig.slurm.start(RestartCnt=1, SubmitTime=rig.slurm["now"])
    rig.poll()
    rig.slurm.end("TIMEOUT")
    rig.poll()
    rig.poll(600)
    rig.slurm.start(102)
    rig.poll()
    assert len(rows(rig)) == 2
    rig.slurm.end("COMPLETED", 102)
    rig.poll()
    assert rows(rig, "attempt", "run", "outcome", "reason", "run_seconds", "cpu_seconds") == [
        (1, 1, "requeued", "scheduler", 30, None),
        (1, 2, "failed", "timeout", 30, None),
        (2, 1, "finished", None, 30, None),
    ]
    assert usage.is_waiting(rig.context, [job])
    for by, value in {"label:a": "b", "param:x": None, "sweep": "1", "cluster": "hpc"}.items():
        report = usage.report(rig.context, JobFilter(sweep=["last"]), by)
        assert report.groups == {value: report.totals}
    assert (report.totals.jobs, report.totals.runs, report.totals.waiting) == (1, 3, 3)
    assert report.advice[0].options == ("--time", "5m")


def ended(rig, state="COMPLETED", **options):
    """Run a job for 30 seconds, and give it its own row in accounting, without steps."""
    job = rig.running(**options)
    native_id, began = rig.api.get(job).native_id, rig.slurm["now"] - 30
    rig.slurm.end(state, native_id)
    given = "cpu=2,mem=1024M,node=1"
    rig.slurm.account(state, native_id, Start=began, ElapsedRaw=30, AllocTRES=given, ReqTRES=given)
    rig.poll()
    return job


def collect(rig, after=0):
    rig.advance(after)
    return collect_due(rig.context, rig.context.clusters["hpc"])


def usage_queries(rig):
    return [call for call in rig.slurm.calls("sacct") if "--noconvert" in call]


def test_the_verdict_comes_first_and_the_figures_when_the_steps_have_reported(rig):
    job = ended(rig)
    assert (rig.where(job), usage_queries(rig)) == (("finished", None), [])
    rig.slurm.account_step(TRESUsageInTot="", TotalCPU="00:00:00")
    assert (collect(rig), collect(rig, after=4)) == (1, 0)
    assert rows(rig, "status", "cpu_seconds", "max_rss_bytes") == [("waiting", None, None)]

    with rig.slurm.editing() as state:
        state["accounts"].pop()
    rig.slurm.account_step(rss=2**28)
    assert (collect(rig, after=1), collect(rig, after=3600)) == (1, 0)
    figures = ("cpu_efficiency", "memory_efficiency", "time_efficiency", "core_hours", "gpu_hours")
    assert rows(rig, *figures) == [(15.5 / 60, 0.25, 0.05, 60 / 3600, None)]
    assert rig.events(job)[-1] == "finish"


def test_a_batch_takes_one_query_which_names_only_the_tasks_that_have_ended(rig):
    rig.api.submit_many([{"command": ["true"]}], array="0-3")
    rig.poll()
    for task in ("101_0", "101_1", "101_2"):
        rig.slurm.start(task)
        rig.slurm.end("COMPLETED", task)
        rig.slurm.account("COMPLETED", task)
        rig.slurm.account_step(task, rss=2**20)
    rig.poll()
    collect(rig)
    (query,) = usage_queries(rig)
    assert set(query[-1].removeprefix("--jobs=").split(",")) == {"101_0", "101_1", "101_2"}
    assert rows(rig, "max_rss_bytes") == [(2**20,)] * 3


@pytest.mark.both_engines
def test_an_outage_is_given_up_after_some_tries_and_a_person_can_start_again(rig):
    job = ended(rig)
    rig.slurm.fail("sacct", "Connection refused")
    for _ in range(20):  # A person's requests do not use up the tries.
        catch_up(rig.context, [job])
    assert rows(rig, "status") == [("waiting",)]
    assert sum(collect(rig, after=3600) for _ in range(20)) == 11
    ((status, note),) = rows(rig, "status", "note")
    assert (status, "Connection refused" in note) == ("unavailable", True)

    rig.slurm.clear_faults()
    rig.slurm.account_step(rss=2**28)
    ask_again(rig.context, [job])
    catch_up(rig.context, [job])
    assert rows(rig, "status", "note", "max_rss_bytes") == [("recorded", None, 2**28)]


@pytest.mark.parametrize("lack", ["no accounting", "JobAcctGatherType is none"])
def test_a_site_that_measures_nothing_is_asked_once(rig, lack):
    ended(rig)
    with rig.slurm.editing() as state:
        state["gathers"] = "none"
    if lack == "no accounting":
        rig.slurm.fail("sacct", "Slurm accounting storage is disabled")
    assert (collect(rig), collect(rig, after=3600)) == (1, 0)
    ((status, note, *figures),) = rows(rig, "status", "note", "cpu_seconds", "core_hours")
    assert (status, lack in note, figures) == ("unavailable", True, [None, 30 / 3600])


def test_a_later_job_with_the_same_id_is_not_taken_for_ours(rig):
    ended(rig)
    rig.advance(30 * 86400)
    with rig.slurm.editing() as state:
        state["accounts"].clear()
    rig.slurm.account("COMPLETED")
    rig.slurm.account_step(rss=2**28)
    collect(rig)
    assert rows(rig, "status", "max_rss_bytes") == [("unavailable", None)]


def test_a_scheduler_that_hangs_does_not_hold_up_the_reader(rig, monkeypatch):
    job, may_answer, threads = ended(rig), threading.Event(), []

    def hang(realm, jobs):
        threads.append(threading.current_thread())
        may_answer.wait()
        return []

    monkeypatch.setattr(rig.context.clusters["hpc"], "usage", hang)
    catch_up(rig.context, [job], timedelta(seconds=0.2))
    assert rows(rig, "status") == [("waiting",)]
    may_answer.set()
    for thread in threads:
        thread.join()


@pytest.mark.both_engines
def test_a_restored_database_has_every_run_again_and_a_prune_removes_them(rig):
    job, backup = rig.queued(), Backup(rig.database)
    rig.slurm.start(RestartCnt=1)
    began = rig.slurm["now"]
    rig.poll()
    rig.slurm.end("COMPLETED")
    rig.poll()
    for state, start, rss in (("REQUEUED", began - 20, 100), ("COMPLETED", began, 200)):
        rig.slurm.account(state, Start=start)
        rig.slurm.account_step(Start=start, rss=rss)
    backup.restore(rig.database)
    restoring.redo_since_backup(rig.context)
    collect(rig)
    assert rows(rig, "job_id", "run", "outcome", "max_rss_bytes") == [
        (job, 1, "requeued", 100),
        (job, 2, "finished", 200),
    ]
    with rig.database.write() as connection:
        pruning.delete(connection, [job], rig.now + timedelta(days=1), rig.now + timedelta(days=1))
    assert rows(rig) == []


@pytest.mark.both_engines
def test_a_run_that_was_taken_for_lost_keeps_one_row(rig):
    job = rig.running()
    listed = rig.slurm.purge()
    rig.poll()
    rig.poll(3600)
    assert rows(rig, "outcome", "reason", "run_seconds") == [("failed", "lost", None)]
    collect(rig)
    assert rows(rig, "status") == [("unavailable",)]
    rig.slurm.add(101, **listed)
    rig.poll()
    rig.slurm.end("COMPLETED")
    rig.poll()
    assert rows(rig, "job_id", "run", "outcome", "status") == [(job, 1, "finished", "waiting")]


@pytest.mark.both_engines
def test_different_requests_get_their_own_advice(rig):
    for native_id, memory, rss in ((101, "16384M", 2150), (102, "1024M", 1000)):
        ended(rig)
        with rig.slurm.editing() as state:
            state["accounts"][-1]["AllocTRES"] = f"cpu=2,mem={memory},node=1"
        rig.slurm.account_step(native_id, rss=rss * 2**20)
    assert {advice.options[:2] for advice in rig.api.advice()} == {
        ("--mem", "3G"),
        ("--mem", "1536M"),
    }
