"""These tests use a real Slurm. Each test has a sandbox's queue to itself."""

import pytest

from tests.support.site import Site, eventually


@pytest.fixture
def slurm(slurm_sandbox):
    yield slurm_sandbox
    slurm_sandbox.control("up")
    slurm_sandbox.run("scancel", "--user=root")
    eventually(lambda: not slurm_sandbox.run("squeue", "--noheader"))


@pytest.fixture
def site(tmp_path, slurm, monkeypatch, site_database):
    monkeypatch.setenv("SLURM_CONF", slurm.environment["SLURM_CONF"])
    with Site(tmp_path, site_database) as site:
        site.configure(hpc={"scheduler": "slurm", "poll_interval": "1s"})
        yield site
