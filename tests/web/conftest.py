import pytest

from tests.support.viewer import Viewer


@pytest.fixture
def database_setting(site_database, tmp_path):
    """Use SQLite, unless the test is marked `on_both_engines` or `--database` says otherwise."""
    return site_database or str(tmp_path / "db" / "tracker.db")


@pytest.fixture
def viewer(rig):
    return Viewer(rig)
