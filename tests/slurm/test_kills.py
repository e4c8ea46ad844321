import subprocess
import sys

import pytest

from tests.support.site import ROOT


@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize(("jobs", "kills", "options"), [(80, 12, []), (30, 6, ["--ssh"])])
def test_the_short_form_of_the_kill_test(slurm_sandbox, jobs, kills, options):
    """It starts a Slurm of its own. The shared one shows that this machine can."""
    command = [sys.executable, ROOT / "scripts/kill_test.py", f"--jobs={jobs}", f"--kills={kills}"]
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{jobs} jobs, {kills} kills" in done.stdout
