import subprocess
import sys

from tests.support.site import ROOT


def benchmark(*arguments):
    """It starts servers of its own. The shared Slurm shows that this machine can."""
    command = [sys.executable, ROOT / "scripts/benchmark.py", "--scale=0.002", "--rounds=1"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def first_column(text):
    return {line.split("|")[1].strip() for line in text.splitlines() if line.startswith("| ")}


def test_each_trial_does_its_work_and_has_its_rows_in_the_docs(slurm_sandbox):
    printed = benchmark()
    assert first_column(printed) <= first_column((ROOT / "docs/performance.md").read_text())
    verdicts = [line.strip("| ").split(" | ") for line in printed.splitlines()[-3:]]
    assert [ours for _, _, ours, _ in verdicts] == ["cancelled", "failed, exit 3", "running"]
