"""A function runs as a job on every scheduler."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.backends.htcondor import HTCondor

PROGRAM = """
from tracker import Tracker

with Tracker.open() as tracker, tracker.executor() as pool:
    for future in pool.map(lambda n: 6 // n, [1, 2, 3, 0], chunksize=2).futures:
        error = future.exception()
        print(type(error).__name__ if error else future.result(), future.job.state)
"""


@pytest.mark.not_remote
def test_a_map_gives_each_result_and_each_exception(site, backend):
    as_user = []
    if isinstance(backend, HTCondor):
        # The pool runs root's jobs as another user, whose results root would refuse to load. So
        # the program runs as that user, and needs no script to switch to it for each command.
        script = (backend.sandbox.folder / "bin/condor_q").read_text()
        *as_user, tool, _ = script.partition("exec ")[2].split()
        site.env["PATH"] = f"{Path(tool).parent}{os.pathsep}{os.environ['PATH']}"
    command = [*as_user, sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=os.environ | site.env, capture_output=True, text=True)
    assert (done.stdout.splitlines(), done.stderr) == (
        ["6 finished", "3 finished", "2 failed", "ZeroDivisionError failed"],
        "",
    )
