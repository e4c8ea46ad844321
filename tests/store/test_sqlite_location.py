"""SQLite on a network file system, which is played by a mount table that says so."""

import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.rig import START
from tracker import config
from tracker.core.errors import TrackerError
from tracker.operations import doctor
from tracker.store import leases, schema, sqlite_location
from tracker.system.processes import Process


@pytest.fixture
def on_lustre(tmp_path, monkeypatch):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/sda / ext4 rw 0 0\nmds:/fs {tmp_path}/my\\040home lustre rw 0 0\n")
    monkeypatch.setattr(sqlite_location, "MOUNTS", mounts)
    monkeypatch.setenv("TRACKER_STATE_DIR", str(tmp_path / "my home" / "state"))


def journal_mode(settings=None):
    database = schema.open_current(config.load(settings))
    with database.read() as connection:
        mode = connection.exec_driver_sql("PRAGMA journal_mode").scalar()
    database.close()
    return mode


def test_a_local_disk_gets_wal():
    assert journal_mode() == "wal"


@pytest.mark.usefixtures("on_lustre")
def test_a_second_host_is_refused_with_the_ways_out_and_each_works(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_location, "host_name", lambda: "login1")
    assert journal_mode() == "delete"

    monkeypatch.setattr(sqlite_location, "host_name", lambda: "login2")
    ways_out = r"(?s)lustre.*log in to login1.*db move-here.*trust_locks.*PostgreSQL"
    with pytest.raises(TrackerError, match=ways_out):
        journal_mode()

    (tmp_path / "trusting.toml").write_text("trust_locks = true")
    assert journal_mode(tmp_path / "trusting.toml") == "delete"
    sqlite_location.move_here(config.load().database)
    assert journal_mode() == "delete"


@pytest.fixture(params=["", "tracker", "tracker/tracker.db"], ids=["parent", "folder", "file"])
def linked(request, tmp_path, on_lustre, monkeypatch):
    """Make a part of the default path a link to the mount, and return the real file's path."""
    monkeypatch.delenv("TRACKER_STATE_DIR")
    link, real = (tmp_path / top / request.param for top in ("xdg-state", "my home"))
    link.parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "my home" / "tracker").mkdir(parents=True)
    link.symlink_to(real)
    return tmp_path / "my home" / "tracker" / "tracker.db"


def findings():
    return {finding.check: finding for finding in doctor.run_checks(None)}


@contextmanager
def as_in_the_first_release():
    """Open the database as if it were on a local disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sqlite_location, "MOUNTS", Path(os.devnull))
        database = schema.open_current(config.load())
    with closing(database):
        yield database


def test_a_link_to_the_mount_is_followed(linked, monkeypatch):
    with as_in_the_first_release():
        pass
    assert journal_mode() == "delete"
    assert "on lustre" in findings()["database"].detail
    monkeypatch.setattr(sqlite_location, "host_name", lambda: "login2")
    monkeypatch.setenv("TRACKER_DATABASE", str(linked))
    with pytest.raises(TrackerError, match="belongs to the host"):
        journal_mode()


def test_a_file_that_is_in_use_stays_with_its_host_and_leaves_wal_later(linked, monkeypatch):
    with as_in_the_first_release() as database:
        elsewhere = Process("login1", "", 1, "")
        leases.take(database, "daemon:login1", leases.Holder.new("daemon", elsewhere, START))
        with pytest.raises(TrackerError, match="belongs to the host login1"):
            journal_mode()
        monkeypatch.setattr(sqlite_location, "host_name", lambda: "login1")
        found = findings()["database"]
        assert (found.status, "WAL" in found.detail) == ("warning", True)
    assert journal_mode() == "delete"
    assert findings()["database"].status == "ok"


@pytest.mark.usefixtures("on_lustre")
def test_a_file_that_cannot_leave_wal_yet_is_used_as_it_is():
    with as_in_the_first_release() as database:
        schema.revisions(database)
        sqlite_location.move_here(database.path)
        assert journal_mode() == "wal"
