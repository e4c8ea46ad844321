"""A real Grid Engine works over SSH, on a node that shares no files with the tracker."""

import shutil

import pytest

from tests.support import sandboxes, ssh
from tests.support.site import Site

pytestmark = pytest.mark.xdist_group("gridengine")


@pytest.fixture
def login(gridengine_sandbox, tmp_path):
    """Return the `ssh` table for a node with a cell of its own, whose commands need root."""
    with sandboxes.started("ssh") as node:
        folder = node.folder
        (folder / "local.conf").write_text("AllowUsers root\n")
        node.control("stop")
        node.control("up")
        config = tmp_path / "ssh_config"
        config.write_text(f"User root\nInclude {folder}/ssh_config\n")
        shutil.copytree(gridengine_sandbox.folder / "cache", folder / "cache", symlinks=True)
        script = shutil.copy(gridengine_sandbox.script, folder)
        cache = f"GRIDENGINE_SANDBOX_CACHE={folder}/cache"
        node.control("run", "env", cache, script, "up", "/tmp/cell")
        setup = "export SGE_ROOT=/tmp/cell PATH=/tmp/cell/commands:$PATH"
        yield ssh.settings(node, config_file=config, setup=setup)


def test_an_array_runs_with_the_nodes_defaults_and_its_results_come_back(login, tmp_path):
    login["setup"] += "; echo '-A remote' > ~/.sge_request"
    with Site(tmp_path) as site:
        site.configure(hpc={"scheduler": "gridengine", "poll_interval": "0.5s", "ssh": login})
        try:
            assert "its qsub is Grid Engine's" in site.run("doctor").stdout
            site.write(
                "job.sh", "#$ -t 1-2 -S /bin/bash\necho $SGE_ACCOUNT $SGE_TASK_ID; exit 99\n"
            )
            site.run("submit", "job.sh")
            jobs = site.api.wait([1, 2], timeout="2m")
            assert [site.end(job) for job in jobs] == [("failed", "exit_code", 99)] * 2
            assert site.run("logs", 2).stdout == "remote 2\n"
        finally:
            site.run("connect", "--close")
