import pytest

from tests.support.viewer import Viewer


@pytest.fixture
def database_setting(site_database, tmp_path):
    """Use SQLite, unless the test is marked `on_both_engines` or `--database` says otherwise."""
    return site_database or str(tmp_path / "db" / "tracker.db")


@pytest.fixture(autouse=True)
def _the_daemon_stays(lasting_leases):
    """A slow test must not see its rig turn into a daemon that has stopped."""


@pytest.fixture
def viewer(rig):
    return Viewer(rig)
