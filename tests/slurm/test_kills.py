import subprocess
import sys

import pytest

from tests.support.site import ROOT


@pytest.mark.xdist_group("slurm")
def test_the_short_form_of_the_kill_test(slurm_sandbox):
    """It starts a Slurm of its own. The shared one shows that this machine can."""
    command = [sys.executable, ROOT / "scripts/kill_test.py", "--jobs=80", "--kills=12"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "80 jobs, 12 kills" in done.stdout
