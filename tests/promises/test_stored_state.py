"""What any release stored opens whole, and its live jobs reach their right ends, exactly once."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.promises import snapshot
from tests.promises.installed import run_on_slurm
from tests.support.rig import QUEUED, FakeSlurm
from tests.support.site import Site, eventually
from tracker import Tracker, config
from tracker.context import Context
from tracker.store import schema
from tracker.store.database import Database

VIEWS = ("jobs", "history", "attempts", "effects")


@pytest.fixture(params=snapshot.RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def site(tmp_path, release, hook, database_setting, monkeypatch):
    """Return the release's site, restored and upgraded."""
    (tmp_path / "site").mkdir()
    with Site(tmp_path / "site") as site:
        snapshot.restore(site, release, snapshot.Placeholders(site, hook))
        if "://" in database_setting:
            copy_at_same_revision(site.folder / snapshot.DATABASE, database_setting)
            monkeypatch.setenv("TRACKER_DATABASE", database_setting)
        site.run("db", "upgrade")
        yield site
        site.write("go", "")  # A hook may be waiting for it.


@pytest.fixture
def expected(site, release, hook):
    return snapshot.Placeholders(site, hook).read_json(release / "expected.json")


@pytest.fixture
def slurm(site, expected):
    slurm = FakeSlurm(site.folder)
    with slurm.editing() as state:
        state["queue"] = [QUEUED | row for row in expected["queue"]]
        state["next_id"] = 10_000
    return slurm


@pytest.fixture
def tracker(site, expected):
    """Return a `Tracker` whose clock is past every back-off that the release stored."""
    recorded = max(datetime.fromisoformat(row["recorded_at"]) for row in expected["history"])
    shift = max(recorded + timedelta(hours=1) - datetime.now(UTC), timedelta(0))
    context = Context.open(config.load(site.config), lambda: datetime.now(UTC) + shift)
    with Tracker(context) as tracker:
        yield tracker


def copy_at_same_revision(file, url):
    """Copy the rows into the release's own schema, so that PostgreSQL's migrations meet them."""
    with closing(Database(file)) as source, closing(Database(url)) as target:
        alembic = Config(attributes={"database": target})
        alembic.set_main_option("script_location", str(schema.MIGRATIONS))
        command.upgrade(alembic, schema.revisions(source).current)
        with source.read() as old, target.write() as new:
            metadata = sa.MetaData()
            metadata.reflect(new, only=lambda name, _: name.startswith("tracker_"))
            for table in metadata.sorted_tables:
                rows = old.execute(sa.Table(table.name, sa.MetaData(), autoload_with=old).select())
                for row in rows.mappings():
                    new.execute(table.insert(), {key: in_utc(row[key]) for key in row})
            for name, last in old.exec_driver_sql("SELECT name, seq FROM sqlite_sequence"):
                sequence = sa.func.pg_get_serial_sequence(name, "id")
                new.execute(sa.select(sa.func.setval(sequence, last + 1, False)))


def in_utc(value):
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


def as_released(found, released):
    """Return a row or message without the keys that were added after the release."""
    if isinstance(found, float):
        return pytest.approx(found, abs=0.002)  # The two engines round durations differently.
    if not isinstance(released, dict):
        return found
    return {key: as_released(found[key], value) for key, value in released.items()}


def run_slurm_queue(site, slurm):
    """End each job that is not on hold. One that is running has run its wrapper already."""
    for row in slurm["queue"]:
        native_id = row["JobArrayID"]
        if row["State"] == "RUNNING":
            slurm.end("COMPLETED", native_id)
        elif row["State"] == "PENDING" and row["PriorityLong"]:
            status = run_on_slurm(site, slurm, native_id)
            slurm.end("FAILED" if status else "COMPLETED", native_id, exit_code=status << 8)


def test_every_row_and_log_reads_as_the_release_read_it(site, expected):
    for view in VIEWS:
        rows = site.json("sql", f"SELECT * FROM {view} ORDER BY 1, 2")
        for row, released in zip(rows, expected[view], strict=True):
            assert as_released(row, released) == released, view
    for log in expected["logs"]:
        assert site.run("logs", log["id"]).stdout == log["text"]
    for job in expected["jobs"]:
        assert site.json("show", job["id"])["state"] == job["state"]


def test_a_key_is_still_known(site, expected):
    for job in expected["keyed"]:
        assert site.submit(*job["arguments"]) == job["id"]
    assert len(site.api.list()) == len(expected["jobs"])


def test_each_live_job_ends_rightly_runs_once_and_is_reported(
    site, tracker, expected, slurm, hook, caplog
):
    site.write("go", "")
    tracker.run_once()  # The stored cancel must reach Slurm before its job can start.
    live = [job for job in tracker.list() if not job.state.ended]
    tracker.release([job for job in live if job.reason == "user" or job.wish == "hold"], timeout=0)

    def all_is_done():
        run_slurm_queue(site, slurm)
        tracker.run_once()
        return all(job.state.ended and not job.stage for job in tracker.list())

    eventually(all_is_done)
    tracker.run_once()

    ends = {(job.id, job.name): list(site.end(job)) for job in site.api.list()}
    assert ends == {(job["id"], job["name"]): job["end"] for job in expected["ends"]}
    assert sorted((site.folder / "runs").read_text().splitlines()) == expected["runs"]
    assert {row["State"] for row in slurm["queue"]} <= {"COMPLETED", "FAILED", "CANCELLED"}
    assert site.json("sql", "SELECT * FROM effects WHERE status IN ('waiting', 'dead')") == []
    assert site.json("sql", "SELECT * FROM attempts WHERE outcome = 'abandoned'") == []
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []

    reported = [*expected["delivered"], *hook.events]
    for job in site.api.list():
        events = [event for id_, event in reported if id_ == job.id]
        assert events == reportable_events(site.api.history(job)), job.name
    messages = {request.json["delivery_id"]: request.json for request in hook.taken}
    for message in expected["refused"]:
        assert as_released(messages[message["delivery_id"]], message) == message


def reportable_events(history):
    """Return the events of a history, without the hold and the release of each handshake."""
    reasons_before = [None, *(transition.reason for transition in history)]
    return [
        transition.event
        for transition, before in zip(history, reasons_before, strict=False)
        if transition.reason != "handshake"
        and (transition.event, before) != ("release", "handshake")
    ]
