import subprocess
import sys

from tests.support.manual import each, page
from tests.support.site import ROOT

FEW_TRIALS = ("jobs", "queue", "sqlite", "verdicts")
"""Only the long form runs the others, which spend minutes on starting servers and commands."""


def first_column(text):
    return {line.split("|")[1].strip() for line in text.splitlines() if line.startswith("| ")}


@each("sh", "docs/performance.md")
def test_in_small_it_does_its_work_and_prints_the_manuals_rows(slurm_sandbox, example, is_long):
    """It starts servers of its own. The shared Slurm shows that this machine can."""
    script = ROOT / example.text.splitlines()[-1].split()[0]
    command = [sys.executable, script, "--scale=0.002", "--rounds=1", "--one-size"]
    command += () if is_long else FEW_TRIALS
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    tables = first_column(page("docs/performance.md"))
    assert {"Work", "What happens"} < first_column(done.stdout) <= tables
