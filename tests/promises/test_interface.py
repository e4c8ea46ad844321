"""A program that was written against any release keeps working."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.promises.snapshot import RELEASES


@pytest.fixture(scope="module")
def present():
    command = [sys.executable, "-P", Path(__file__).with_name("interface.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_nothing_that_was_released_is_removed_or_renamed(present, release):
    released = (release / "interface.txt").read_text().splitlines()
    missing = "\n".join(line for line in released if line not in present)
    if missing:
        pytest.fail(f"Release {release.name} had these, so they must stay:\n{missing}", False)
