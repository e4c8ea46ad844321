import pytest

from tests.support.viewer import Viewer


@pytest.fixture(autouse=True)
def _the_daemon_stays(lasting_leases):
    """A slow test must not see its rig turn into a daemon that has stopped."""


@pytest.fixture
def viewer(rig):
    return Viewer(rig)
