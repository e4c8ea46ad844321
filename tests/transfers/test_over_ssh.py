"""The manual's jobs run on real Slurm, on a login node that shares no files with the tracker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from tests.support import ssh
from tests.support.manual import every
from tracker import InputError

pytestmark = pytest.mark.xdist_group("slurm over ssh")
FIRST_JOB, SWEEP = every("sh", "docs/ssh.md")


@pytest.fixture
def laptop(site, ssh_slurm_sandbox):
    table = {"scheduler": "slurm", "poll_interval": "0.5s", "min_query_interval": "0.2s"}
    site.configure(hpc=table | {"ssh": ssh.settings(ssh_slurm_sandbox)})
    yield site
    site.run("connect", "--close")


def test_the_manuals_jobs_run_as_written(laptop):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", FIRST_JOB.text + SWEEP.text],
        env=os.environ | laptop.env | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "\nHELLO\ndone\n" in done.stdout
    assert [Path(f"copy-{n}.txt").read_text() for n in (1, 2)] == ["a\n", "b\n"]


def test_a_task_has_its_own_directory_and_nothing_of_this_machine(laptop):
    script = laptop.write(
        "job.sh",
        "#!/bin/bash\n#SBATCH -o logs/out\ncd $SLURM_SUBMIT_DIR\n"
        'echo "$PWD" > where\necho "$HOME,$GIVEN,$OF_THE_LAPTOP,$(cat made)"\n',
    )
    options = ["--array=0-1", "--group=one", "--env=GIVEN=1", "--download=where", "--upload=made"]
    hook = "--prepare=echo $OF_THE_LAPTOP > made.$$ && mv made.$$ made"
    laptop.run("submit", "--wait", *options, hook, script, env={"OF_THE_LAPTOP": "2"})
    assert laptop.run("logs", 2).stdout == "/home/hpc,1,,2\n"
    directories = {laptop.json("show", job)["directory"] for job in (1, 2)}
    assert {path.read_text().strip() for path in laptop.folder.glob("where*")} == directories
    assert len(directories) == 2


def test_a_function_runs_with_the_nodes_own_python_and_uploaded_modules(laptop):
    python = "/usr/bin/python3"
    version = subprocess.check_output([python, "-c", "import sys; print(sys.version_info[:2])"])
    with pytest.raises(InputError, match="python="):
        laptop.api.executor()
    shutil.copytree(Path(cloudpickle.__file__).parent, "cloudpickle")
    with laptop.api.executor(python=python, upload="cloudpickle", key="far") as pool:
        futures = pool.map(lambda size: (os.environ["HOME"], bytes(size)), [1, 2**18]).futures
    if version.decode().strip() == str(sys.version_info[:2]):
        assert [it.result() for it in futures] == [("/home/hpc", bytes(n)) for n in (1, 2**18)]
    else:
        assert "a different Python" in str(futures[0].exception())
