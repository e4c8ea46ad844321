import pytest

from tracker.reconfigure import watch


@pytest.fixture
def database_setting(site_database, tmp_path):
    """Use SQLite, unless the test chooses an `engine`, or `--database` says otherwise."""
    return site_database or str(tmp_path / "db" / "tracker.db")


@pytest.fixture(autouse=True)
def files_settle_at_once(monkeypatch):
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0)
