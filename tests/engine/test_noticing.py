"""An end that something waits for is noticed at once, and the scheduler is not loaded for it."""

import os
from datetime import timedelta
from itertools import pairwise

import pytest
import sqlalchemy as sa

from tests.support import fake_slurm
from tracker.daemon import end_watch
from tracker.daemon.waiter import Waiter
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Read
from tracker.jobfiles import hints
from tracker.store import components, jobs, leases, waits
from tracker.store.tables import StoredWait
from tracker.system.processes import Process


def run_for(rig, seconds, at_each_step=lambda: None):
    """Run the worker whenever it is due, as the pool does. Return the times of the queries."""
    end, times, admissions = rig.now + timedelta(seconds=seconds), [], None
    while rig.now < end:
        before = len(rig.slurm.calls("squeue"))
        wakeups = rig.read(components.wakeups)
        if admissions != (admissions := wakeups.get(leases.ADMISSION)):
            rig.admit()
            wakeups = rig.read(components.wakeups)
        rig.worker.note_wakeups(wakeups)
        if not rig.worker.is_due():
            rig.advance((min(rig.worker.due_at() or end, end) - rig.now).total_seconds())
            continue
        at_each_step()
        rig.worker.work()
        times += [rig.now] * (len(rig.slurm.calls("squeue")) - before)
    return times


def wait_for(rig, *ids):
    waiter = Waiter(rig.database)
    waiter.wait_for([rig.api.get(id_) for id_ in ids])
    return waiter


def hints_file(rig):
    return hints.path_in(rig.context.config.state_dir)


def leave_hint(rig, job):
    with hints_file(rig).open("a") as file:
        print(rig.read(jobs.get, job).attempt.token, file=file)


def an_old_awaited_job(rig):
    job = rig.running()
    wait_for(rig, job)
    rig.poll(3600)
    run_for(rig, 2)
    return job


def by_a_command(rig):
    wait_for(rig, job := rig.running())
    return job


def by_a_run_until_idle(rig):
    Waiter(rig.database).wait_for_all(["hpc"])
    return rig.running()


def by_a_dependent(rig):
    rig.submit(after_ok=[job := rig.running()])
    return job


def by_a_group(rig):
    rig.reconfigure(groups={"bench": {"max_active": 1}})
    job = rig.running(group="bench")
    rig.submit(group="bench")
    return job


def by_max_active(rig):
    rig.cluster_settings["max_active"] = 1
    rig.reconfigure()
    job = rig.running()
    rig.submit()
    return job


@pytest.mark.both_engines
@pytest.mark.parametrize(
    "awaited", [by_a_command, by_a_run_until_idle, by_a_dependent, by_a_group, by_max_active]
)
def test_an_awaited_end_is_noticed_within_two_seconds_with_no_hint(rig, awaited):
    job = awaited(rig)
    run_for(rig, 4)
    rig.slurm.end("COMPLETED")
    run_for(rig, 1.8)
    assert rig.where(job) == ("finished", None)
    assert len(rig.slurm.calls("sbatch")) == len(rig.api.list())


def test_a_dependent_on_another_cluster_makes_a_job_awaited(rig):
    job, dependent = rig.running(), rig.submit(after_ok=[1])
    with rig.database.write() as connection:
        connection.execute(sa.text(f"UPDATE tracker_jobs SET cluster = 'b' WHERE id = {dependent}"))
    rig.slurm.end("COMPLETED")
    run_for(rig, 1.8)
    assert rig.where(job) == ("finished", None)


@pytest.mark.cluster(retry_delay="0s")
def test_a_task_is_awaited_while_its_arrays_limit_holds_a_retry_back(rig):
    retried, _ = rig.api.submit_many([{"array": "1-2%1"}], command="true", retries=1)
    rig.poll()
    for task in ("101_1", "101_2"):
        rig.slurm.start(task)
    rig.slurm.end("BOOT_FAIL", "101_1")
    rig.poll()
    assert rig.where(retried.id)[0] == "pending"
    rig.slurm.end("COMPLETED", "101_2")
    run_for(rig, 1.8)
    assert len(rig.slurm.calls("sbatch")) == 2


def test_a_job_with_a_priority_is_released_only_after_a_poll(rig, monkeypatch):
    monkeypatch.setattr(fake_slurm, "SBATCH_FLAGS", f"{fake_slurm.SBATCH_FLAGS} priority")
    rig.poll()
    rig.submit(scheduler_options=["--priority=7"])
    rig.tick(0)
    assert (len(rig.slurm.calls("sbatch")), rig.slurm.calls("scontrol")) == (1, [])
    assert rig.worker.due_at() == rig.now + timedelta(seconds=0.25)


def test_a_link_takes_one_query_and_a_failure_stops_the_chain(rig):
    first = rig.running()
    second = rig.submit(after_ok=[first])
    third = rig.submit(after_ok=[second])
    run_for(rig, 1)
    rig.slurm.end("COMPLETED")
    leave_hint(rig, first)
    before = len(rig.slurm["calls"])
    run_for(rig, 0.7)
    assert [call[0] for call in rig.slurm["calls"][before:]] == ["squeue", "sbatch", "scontrol"]

    rig.slurm.start(102)
    rig.slurm.end("FAILED", 102, exit_code=256)
    leave_hint(rig, second)
    run_for(rig, 1)
    assert (rig.where(third), len(rig.slurm.calls("sbatch"))) == (("cancelled", "dependency"), 2)


def test_polls_of_a_running_job_get_rarer_but_keep_within_two_percent(rig):
    job = rig.running()
    wait_for(rig, job)
    rig.poll(500)
    run_for(rig, 2)
    gaps = [(b - a).total_seconds() for a, b in pairwise(run_for(rig, 25))]
    assert gaps
    assert all(9 < gap < 0.02 * 545 for gap in gaps)


def test_a_job_that_has_long_been_queued_may_still_fail_at_any_moment(rig):
    wait_for(rig, job := rig.queued())
    rig.poll(3600)
    rig.slurm.start()
    rig.slurm.end("FAILED", exit_code=256)
    run_for(rig, 1.8)
    assert rig.where(job) == ("failed", "exit_code")


def test_a_hint_is_no_verdict_and_is_followed_up_until_the_scheduler_knows(rig):
    job = an_old_awaited_job(rig)
    assert run_for(rig, 3) == []
    rig.leave_exit_file(job, status=0)
    leave_hint(rig, job)
    assert run_for(rig, 0.7)
    assert len(run_for(rig, 8)) < 10
    assert rig.where(job) == ("running", None)
    rig.slurm.end("FAILED", exit_code=256)
    run_for(rig, 1.8)
    assert rig.where(job) == ("failed", "exit_code")


def test_hints_about_other_jobs_and_rubbish_cause_no_poll(rig):
    an_old_awaited_job(rig)
    hints_file(rig).write_bytes(b"0123456789abcdef0123\n\xff\0\n../..\nunfinished")
    assert run_for(rig, 3) == []


def test_a_hundred_thousand_hints_cost_one_small_read_and_are_cleared_away(rig, monkeypatch):
    job, perform, batches = an_old_awaited_job(rig), LocalHost.perform, []
    hints_file(rig).write_text("".join(f"{0:020}_{index}\n" for index in range(100_000)))
    leave_hint(rig, job)
    rig.slurm.end("COMPLETED")
    monkeypatch.setattr(LocalHost, "perform", lambda h, it: batches.extend(it) or perform(h, it))
    assert len(run_for(rig, 1)) == 1
    assert rig.where(job) == ("finished", None)
    assert sum(it.limit for it in batches if isinstance(it, Read)) < 200_000
    assert hints_file(rig).stat().st_size == 0


def test_polls_notice_the_end_if_the_hints_cannot_be_read(rig, caplog):
    wait_for(rig, job := rig.running())
    os.mkfifo(hints_file(rig))
    run_for(rig, 3)
    rig.slurm.end("COMPLETED")
    run_for(rig, 1.8)
    assert (rig.where(job), caplog.text.count("hints_unreadable")) == (("finished", None), 1)


@pytest.mark.both_engines
@pytest.mark.parametrize("how", ["returns", "dies here", "dies elsewhere"])
def test_a_waiter_that_is_gone_causes_no_more_polls(rig, how):
    waiter = wait_for(rig, rig.running())
    assert run_for(rig, 2)
    changes = {
        "dies here": {"birth": Process.of(os.getpid()).birth + "0"},
        "dies elsewhere": {"host": "other", "expires": StoredWait.expires - waits.TERM_SECONDS},
    }
    if how == "returns":
        waiter.__exit__()
    else:
        with rig.database.write() as connection:
            connection.execute(sa.update(StoredWait).values(changes[how]))
    assert run_for(rig, 20) == []
    assert rig.worker.due_at() > rig.now + timedelta(seconds=5)


@pytest.mark.cluster(lost_after="0s")
def test_a_narrow_poll_says_nothing_about_other_jobs(rig):
    awaited, other = rig.running(), rig.running()
    wait_for(rig, awaited)
    before, stored = len(rig.slurm["calls"]), rig.read(jobs.get, other)
    run_for(rig, 5)
    assert {(call[0], *call[-2:]) for call in rig.slurm["calls"][before:]} == {
        ("squeue", "--jobs=101", "--local")
    }
    assert rig.read(jobs.get, other) == stored


def test_full_polls_take_over_if_narrow_ones_fail(rig):
    wait_for(rig, job := rig.running())
    rig.slurm.fail("squeue", "squeue: unrecognized option '--local'", only_if="--local")
    run_for(rig, 5)
    rig.slurm.end("COMPLETED")
    run_for(rig, 1.8)
    assert (rig.where(job), rig.health().error) == (("finished", None), None)
    assert sum("--local" in call for call in rig.slurm.calls("squeue")) == 1


def test_too_many_awaited_jobs_get_full_polls(rig, monkeypatch):
    monkeypatch.setattr(end_watch, "MOST_FOR_A_NARROW_POLL", 1)
    ids = [rig.running() for _ in range(3)]
    wait_for(rig, *ids)
    rig.poll(3600)
    run_for(rig, 2)
    rig.slurm.end("COMPLETED")
    leave_hint(rig, ids[0])
    run_for(rig, 1)
    assert rig.where(ids[0]) == ("finished", None)
    assert not any("--local" in call for call in rig.slurm.calls("squeue"))


def test_routine_polls_go_on_between_narrow_ones(rig):
    awaited, other = rig.running(), rig.running()
    wait_for(rig, awaited)
    rig.slurm.end("COMPLETED", 102)
    run_for(rig, 31)
    assert rig.where(other) == ("finished", None)


def test_the_busiest_cluster_stays_within_slurms_default_rate_limit(rig, monkeypatch):
    monkeypatch.setattr(end_watch, "_SHORTEST_PAUSE", timedelta(seconds=0.2))  # It saves looks.
    job = an_old_awaited_job(rig)
    before = len(rig.slurm.calls("squeue"))
    times = run_for(rig, 60, lambda: leave_hint(rig, job))
    assert 60 <= len(times) <= 75
    assert min(b - a for a, b in pairwise(times)) >= timedelta(seconds=0.25)
    tokens, last = 30, times[0]
    for time, call in zip(times, rig.slurm.calls("squeue")[before:], strict=True):
        tokens = min(30, tokens + 2 * (time - last).total_seconds())
        tokens, last = tokens - (2 if "--local" in call else 3), time
        assert tokens > -0.001


@pytest.mark.cluster(min_query_interval="5s")
def test_hints_do_not_shorten_min_query_interval(rig):
    job = an_old_awaited_job(rig)
    times = run_for(rig, 16, lambda: leave_hint(rig, job))
    assert {b - a for a, b in pairwise(times)} == {timedelta(seconds=5)}


def test_a_cancelled_chain_is_settled_in_one_pass(rig, monkeypatch):
    monkeypatch.setattr("tracker.store.database.chunks", lambda ids: [ids[:4], ids[4:]])
    ids = [rig.submit(hold=True)]
    for _ in range(9):
        ids.append(rig.submit(after_ok=ids[-1:]))
    regardless = rig.submit(after_any=ids[-1:])
    rig.ask("cancel", ids[0])
    rig.admit()
    assert {rig.where(id_) for id_ in ids[1:]} == {("cancelled", "dependency")}
    assert rig.api.get(ids[-1]).detail == f"it needed job {ids[-2]}, which ended as cancelled"
    assert rig.where(regardless)[0] == "pending"
