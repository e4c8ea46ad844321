"""These tests use a real HTCondor pool, for what the contract tests do not cover."""

import pytest

from tests.support.backends.htcondor import HTCondor
from tests.support.site import Site


@pytest.fixture
def pool(request, tmp_path):
    pool = HTCondor(request, tmp_path)
    yield pool
    pool.close()


@pytest.fixture
def site(tmp_path, pool, site_database):
    with Site(tmp_path, site_database) as site:
        site.configure(hpc=pool.settings | {"poll_interval": "0.3s", "min_query_interval": "0.1s"})
        yield site
