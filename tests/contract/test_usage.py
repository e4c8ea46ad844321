"""A job of a known size has those figures, for a person who has no daemon."""

import re
import shutil
import sys

import pytest

from tests.support.backends import cobalt, htcondor, pbs, slurm
from tests.support.site import ROOT, eventually

PROGRAM = [sys.executable, "-IS", str(ROOT / "tests/support/known_size.py")]


def test_the_figures_are_the_jobs_own(site, backend):
    is_fake = isinstance(backend, cobalt.Cobalt | pbs.Pbs)
    size = ["0", "0", "0"] if is_fake else ["200", "1.5", "5"]
    if isinstance(backend, htcondor.HTCondor):
        size[-1] = "21"  # It samples a job's memory every 15 seconds.
    options = {"time": "20m"} | ({} if is_fake else {"memory": "1G"})
    if isinstance(backend, slurm.Slurm):
        options["scheduler_options"] = ["--acctg-freq=task=1"]
    program = ["python3", "-IS", shutil.copy(PROGRAM[-1], ".")] if backend.is_remote else PROGRAM
    job = site.api.wait(site.api.submit(command=[*program, *size], **options), timeout="3m")
    query = "SELECT * FROM usage WHERE status <> 'waiting'"
    (run,) = eventually(lambda: site.json("sql", query))
    assert (run["job_id"], run["attempt"], run["outcome"]) == (job.id, 1, "finished")
    if is_fake:
        assert (run["cpu_seconds"], run["max_rss_bytes"]) == (None, None)
        return
    assert 200 <= run["max_rss_bytes"] / 2**20 <= 250
    assert run["memory_efficiency"] == pytest.approx(run["max_rss_bytes"] / 2**30)
    assert run["time_efficiency"] == pytest.approx(run["run_seconds"] / 1200)
    # HTCondor rounds the user time and the system time down to whole seconds.
    if not isinstance(backend, htcondor.HTCondor):
        assert 1.4 <= run["cpu_seconds"] <= 2
    assert (run["cpu_seconds"] or 0) <= 2
    assert re.search("try --mem [34]00M --time 5m", site.run("show", job.id).stdout)
