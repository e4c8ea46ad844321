import re

import pytest

from tests.support.manual import each
from tests.support.reader import Reader

pytestmark = pytest.mark.xdist_group("slurm")


@each("sh", "README.md", having="--cluster slurm")
def test_a_new_user_gets_a_job_through_with_no_settings(slurm, tmp_path, example):
    with Reader(tmp_path) as reader:
        reader.config.write_text("")
        reader.write("job.sh", "#!/bin/sh\n#SBATCH --job-name=solver\n")
        cluster = {"SLURM_CONF": slurm.environment["SLURM_CONF"]}
        printed = reader.follow(f"trap 'tracker stop' EXIT\n{example.text}", env=cluster)
    assert re.findall(r"(?m)^\S+Z +(\w+)", printed) == [
        "submit",
        "hold",
        "release",
        "start",
        "finish",
    ]
    assert re.search(r"solver +finished +0 ", printed)


@each("sh", "README.md", having="--each")
def test_the_loop_works_as_written(slurm, tmp_path, example):
    with Reader(tmp_path) as reader:
        reader.configure(hpc={"scheduler": "slurm", "poll_interval": "1s"})
        cluster = {"SLURM_CONF": slurm.environment["SLURM_CONF"]}
        ends = reader.follow_the_loop(example.text, env=cluster)
    assert ends == [("finished", 1), ("finished", 2)]
