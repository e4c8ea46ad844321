"""Real Slurm. Each test has a sandbox's queue to itself."""

import pytest

from tests.support import sandboxes
from tests.support.site import Site, eventually

ENFORCING = {"SLURM_SANDBOX_EXTRA_CONF": "AccountingStorageEnforce=limits,qos"}


@pytest.fixture(scope="session")
def shared_sandbox():
    with sandboxes.started("slurm", env=ENFORCING) as sandbox:
        yield sandbox


@pytest.fixture
def slurm(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.control("up")
    shared_sandbox.run("scancel", "--user=root")
    eventually(lambda: not shared_sandbox.run("squeue", "--noheader"))


@pytest.fixture
def site(tmp_path, slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.environment["SLURM_CONF"])
    with Site(tmp_path) as site:
        site.configure(hpc={"scheduler": "slurm", "poll_interval": "1s"})
        yield site
