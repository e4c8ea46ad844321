import subprocess
import sys

from tests.support.site import ROOT


def test_the_short_form_of_the_kill_test_on_the_simulated_slurm():
    options = ["--simulated", "--jobs=240", "--kills=100"]
    command = [sys.executable, ROOT / "scripts/kill_test.py", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "240 jobs, 100 kills" in done.stdout
