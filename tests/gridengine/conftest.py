"""These tests run on a real Grid Engine, and cover what the contract suite does not."""

import pytest

from tests.support.backends.gridengine import GridEngine


@pytest.fixture
def cell(request, tmp_path):
    cell = GridEngine(request, tmp_path)
    yield cell
    cell.close()


@pytest.fixture
def site(site, cell):
    site.use = lambda **settings: site.configure(
        hpc=cell.settings | {"poll_interval": "0.5s", "min_query_interval": "0.2s"} | settings
    )
    site.use()
    return site
