"""SQLite on a network file system, which is played by a mount table that says so."""

import pytest

from tracker import config
from tracker.core.errors import TrackerError
from tracker.store import schema, sqlite_location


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
