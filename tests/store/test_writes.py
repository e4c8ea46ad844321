from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from tests.support.rig import START
from tracker.core.errors import InputError
from tracker.core.records import Accepted
from tracker.lifecycle import handshake
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate
from tracker.store import jobs, references
from tracker.store.database import DatabaseError
from tracker.store.tables import ATTEMPTS, JOBS, OUTBOX


def accepted_step(rig, job):
    update = JobUpdate(rig.read(jobs.get, job), START)
    handshake.begin_submission(update, f"token-{job}", "")
    handshake.accept(update, Accepted(str(100 + job)))
    return update


def test_a_step_is_stored_whole_and_read_back_the_same(rig):
    job = rig.submit()
    update = accepted_step(rig, job)
    jobs.commit_if_unchanged(rig.session.lease, [update])
    assert rig.read(jobs.get, job) == update.job._replace(version=update.base.version + 1)
    assert (rig.events(job), rig.effects(job)) == (["submit", "hold"], [("release", "waiting")])


def test_a_stale_step_is_dropped_and_the_rest_of_its_batch_is_written(rig):
    ids = [job.id for job in rig.api.submit_many([{}] * 1100, command="true")]
    updates = [accepted_step(rig, job) for job in ids]
    rig.ask("cancel", ids[700])
    assert len(jobs.commit_if_unchanged(rig.session.lease, updates)) == 1099
    assert (rig.events(ids[700]), rig.effects(ids[700])) == (["cancel"], [])
    assert len(rig.api.list(state="held")) == 1099


def test_no_state_changes_if_its_effect_cannot_be_stored(rig):
    job = rig.submit()
    with rig.database.write() as connection:
        connection.execute(sa.text(f"ALTER TABLE {OUTBOX.name} RENAME COLUMN tries TO gone"))
    with pytest.raises(DatabaseError):
        jobs.commit_if_unchanged(rig.session.lease, [accepted_step(rig, job)])
    assert (rig.where(job), rig.events(job), rig.attempts(job)) == (("pending", None), [], [])


def test_of_many_writers_with_one_version_only_one_wins(rig):
    job = rig.submit()
    updates = [JobUpdate(rig.read(jobs.get, job), START) for _ in range(8)]
    for update in updates:
        update.fire(Event("cancel"))
    with ThreadPoolExecutor(8) as pool:
        written = list(
            pool.map(lambda update: jobs.commit_if_unchanged(rig.session.lease, [update]), updates)
        )
    assert (sum(map(len, written)), rig.events(job)) == (1, ["cancel"])


def test_the_database_allows_one_open_attempt_per_job(rig):
    jobs.commit_if_unchanged(rig.session.lease, [accepted_step(rig, rig.submit())])
    first = rig.read(lambda connection: connection.execute(ATTEMPTS.select()).one()._asdict())
    with pytest.raises(DatabaseError, match=r"(?i)unique"), rig.database.write() as connection:
        connection.execute(ATTEMPTS.insert(), first | {"number": 2, "token": "other"})


@pytest.mark.parametrize("state", ["RUNNING", "finished"], ids=["no such state", "no end time"])
def test_the_database_refuses_a_job_that_makes_no_sense(rig, state):
    rig.submit()
    with pytest.raises(DatabaseError, match="ck_tracker_jobs"), rig.database.write() as connection:
        connection.execute(sa.text("UPDATE tracker_jobs SET state = :state"), {"state": state})


def test_an_id_is_never_used_again(rig):
    first = rig.submit()
    with rig.database.write() as connection:
        connection.execute(JOBS.delete())
    assert rig.submit() > first


def test_one_key_from_many_at_once_makes_one_job(rig):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: rig.submit(key="nightly"), range(8)))
    assert len(ids) == len(rig.api.list()) == 1
    assert len(list((rig.site.state / "environments").iterdir())) == 1


def test_rows_get_their_ids_in_order_whether_known_repeated_or_new(rig):
    known = rig.submit(key="a")
    rows = [{}, {"key": "b"}, {"key": "a"}, {}, {"key": "b"}]
    ids = [job.id for job in rig.api.submit_many(rows, command=["true"])]
    assert ids == [known + 1, known + 2, known, known + 3, known + 2]


@pytest.mark.parametrize("difference", [{"cpus": 2}, {"env": {"A": "b"}}, {"labels": {"a": "b"}}])
def test_a_key_with_a_different_job_stores_nothing(rig, difference):
    known = rig.submit(key="a")
    with pytest.raises(InputError, match=f"row 2: the key 'a' belongs to job {known}"):
        rig.api.submit_many([{"key": "b"}, {"key": "a", **difference}], command=["true"])
    assert len(rig.api.list()) == 1


def test_a_reused_native_id_means_the_latest_job(rig):
    for job in (rig.submit(), latest := rig.submit()):
        update = accepted_step(rig, job)
        update.job = update.job.with_attempt(native_id="101")
        jobs.commit_if_unchanged(rig.session.lease, [update])
    assert rig.read(references.resolve, "hpc:101") == [latest]


def test_filters(rig):
    hostile = "x' OR '1'='1"
    old = rig.submit(labels={"team.name": hostile, "n": "1"}, key="k")
    rig.advance(7200)
    new = rig.submit(labels={"n": "1"})
    rig.ask("cancel", new)

    def found(**filters):
        return [job.id for job in rig.api.list(**filters)]

    assert found(labels={"n": "1"}) == found(state="pending,cancelled") == [old, new]
    assert found(labels={"n": "1", "team.name": hostile}) == found(key="k") == [old]
    assert found(since="1h") == found(limit=1) == found(state=["cancelled"]) == [new]
    assert found(cluster="other") == found(group="solver") == found(key=hostile) == []
