"""A large submission is stored in many transactions, but is seen whole or not at all."""

import os

import pytest
import sqlalchemy as sa

from tests.support.backups import Backup
from tracker import InputError, JobNotFoundError, TrackerError
from tracker.core.request import JobFilter
from tracker.intake.catching_up.check import catch_up
from tracker.intake.catching_up.run import redo_since_backup
from tracker.store import leases, locations, new_jobs, queries, submissions, sweep_counts
from tracker.store.tables import JOBS, TERMS
from tracker.system.processes import Process

ROWS = [{"key": f"k{n}", "labels": {"n": n}} for n in range(10)]


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(submissions, "MOST_AT_ONCE", 4)
    monkeypatch.setattr(new_jobs, "_BATCH_WEIGHT", 4)


@pytest.fixture
def meanwhile(rig, monkeypatch):
    """Run a function once, between two transactions, when some of the jobs have been written."""

    def arrange(action):
        pause = rig.database.let_others_write

        def act_once():
            if rig.read(count, JOBS) > before:
                monkeypatch.setattr(rig.database, "let_others_write", pause)
                action()

        before = rig.read(count, JOBS)
        monkeypatch.setattr(rig.database, "let_others_write", act_once)

    return arrange


def count(connection, table):
    return connection.scalar(sa.select(sa.func.count()).select_from(table))


def submit(rig, rows=ROWS, **defaults):
    return [job.id for job in rig.api.submit_many(rows, command="true", **defaults)]


def die_halfway(rig, monkeypatch, meanwhile):
    """Leave what `kill -9` would: hidden jobs, and the lease of a dead process."""

    def die():
        patch.setattr(submissions, "_delete_incomplete", lambda lease: None)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        meanwhile(die)
        submit(rig)
    assert rig.read(count, JOBS) > 0


@pytest.mark.parametrize("rows", [ROWS, [{"array": "1-10"}], [{"array": "1-9"}, {}]])
def test_nobody_sees_or_submits_a_part_and_others_can_write(rig, meanwhile, rows):
    first, seen = rig.submit(), []
    rig.ask("cancel", first)

    def look():
        seen.append(rig.submit())
        rig.poll()
        assert [job.id for job in rig.api.list()] == [first, *seen]
        assert [job.id for job in sweep_counts.stream(rig.database, JobFilter())] == [first, *seen]
        assert rig.api.sql("SELECT count(*) AS n FROM jobs") == [{"n": 2}]
        assert rig.api.stats()[0].jobs == 2
        assert rig.read(queries.live_counts)["hpc"] == {"submitted": 1}
        assert len(rig.slurm["queue"]) == 1
        with pytest.raises(JobNotFoundError):
            rig.api.get(["2-11"])

    meanwhile(look)
    assert submit(rig, rows) == list(range(2, 12))
    assert seen == [12]
    assert [job.id for job in rig.api.list(sweep=2)] == list(range(2, 12))
    rig.poll()
    assert len(rig.slurm["queue"]) == 11


def test_hidden_jobs_are_not_cancelled_for_their_dependency(rig, meanwhile):
    needed = rig.submit()
    meanwhile(lambda: (rig.ask("cancel", needed), rig.admit()))
    ids = submit(rig, after_ok=[needed])
    assert {job.state for job in rig.api.get(ids)} == {"pending"}
    rig.admit()
    assert {job.reason for job in rig.api.get(ids)} == {"dependency"}
    assert rig.api.stats()[0].cancelled == 11


@pytest.mark.parametrize(
    ("key", "owner"), [("taken", "job 1"), ("k0", "an earlier row")], ids=["stored", "own"]
)
def test_a_late_clash_of_keys_stores_nothing(rig, key, owner):
    rig.submit(key="taken")
    with pytest.raises(InputError, match=f"row 11: the key '{key}' belongs to {owner},"):
        submit(rig, [*ROWS, {"key": key, "name": "another"}])
    assert (rig.read(count, JOBS), rig.read(count, TERMS)) == (1, 0)
    assert leases.STORING not in rig.read(leases.holders)


def test_known_keys_keep_their_ids_and_use_up_none(rig):
    assert submit(rig, ROWS[:6]) == submit(rig, ROWS[:6]) == list(range(1, 7))
    assert submit(rig, [*ROWS, ROWS[7]]) == [*range(1, 11), 8]


@pytest.mark.parametrize("then", ["the same file", "one of its keys", "a daemon"])
def test_what_a_killed_submit_left_is_deleted(rig, monkeypatch, meanwhile, then):
    die_halfway(rig, monkeypatch, meanwhile)
    assert rig.api.list() == []
    if then == "a daemon":
        submissions.delete_abandoned(rig.database, rig.now)
    rows = {"the same file": ROWS, "one of its keys": ROWS[:1], "a daemon": []}[then]
    ids = submit(rig, rows)
    assert [job.id for job in rig.api.list()] == ids
    assert rig.read(count, JOBS) == rig.read(count, TERMS) == len(rows)


def test_a_submission_that_is_under_way_is_left_alone(rig, meanwhile):
    meanwhile(lambda: submissions.delete_abandoned(rig.database, rig.now))
    assert len(submit(rig)) == 10


def test_a_process_that_has_lost_its_lease_stores_nothing(rig, meanwhile):
    def take_over():
        leases.give_back(rig.database, rig.read(leases.holders)[leases.STORING])
        other = leases.Holder.new("command", Process.of(os.getpid()), rig.now)
        leases.take(rig.database, leases.STORING, other)

    meanwhile(take_over)
    with pytest.raises(TrackerError, match="nothing was stored"):
        submit(rig)
    assert rig.api.list() == []


def test_a_backup_from_halfway_gets_all_the_jobs_from_the_journal(rig, meanwhile):
    backups = []
    meanwhile(lambda: backups.append(Backup(rig.database)))
    stored = rig.api.get(submit(rig))
    backups[0].restore(rig.database)
    catch_up(rig.context)
    assert rig.api.list() == stored
    assert rig.api.list(labels={"n": 9}) == stored[-1:]


def test_a_backup_that_is_put_back_meanwhile_makes_the_submission_start_again(rig, meanwhile):
    backups = []
    meanwhile(lambda: backups.append(Backup(rig.database)))
    earlier = submit(rig, [{}] * 5)
    meanwhile(lambda: (backups[0].restore(rig.database), catch_up(rig.context)))
    ids = submit(rig, [{}] * 10)
    assert [job.id for job in rig.api.list()] == [*earlier, *ids]


def test_ids_that_were_set_aside_and_not_used_are_no_lost_jobs_after_a_restore(rig):
    submit(rig, ROWS[1:])
    backup = Backup(rig.database)
    submit(rig)
    backup.restore(rig.database)
    redo_since_backup(rig.context, restored_over={"tracker_jobs": 19})
    assert [job.state for job in rig.api.list()] == ["pending"] * 10


def test_what_a_killed_submit_left_does_not_count_as_live_work(rig, monkeypatch, meanwhile):
    die_halfway(rig, monkeypatch, meanwhile)
    assert not rig.read(locations.has_unfinished_work)
    assert not rig.read(locations.has_live_job, "hpc")
    assert rig.read(locations.newest_live_job) is None
