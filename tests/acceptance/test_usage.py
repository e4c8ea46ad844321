"""What `local` measures, and what `tracker usage` prints of it."""

import csv
import shlex
import sys

import pytest

from tests.support.site import ROOT

PROGRAM = shlex.join([sys.executable, "-IS", str(ROOT / "tests/support/known_size.py")])


def test_every_process_of_a_local_job_counts(site):
    side_by_side = f"{PROGRAM} 100 0.3 2 & {PROGRAM} 100 0.3 2; wait"
    left_behind = (
        f"( ({PROGRAM} 200 0.6 2; touch done; sleep 60) & ); until [ -e done ]; do sleep 0.1; done"
    )
    jobs = [site.api.submit(command=it, workdir=site.folder) for it in (side_by_side, left_behind)]
    site.api.wait(jobs, timeout="2m")
    for run in site.json("usage", "--runs"):
        assert 0.55 <= run["cpu_seconds"] <= 1.1
        assert 200 <= run["max_rss_bytes"] / 2**20 <= 260
        assert (run["requested_cpus"], run["memory_efficiency"]) == (1, None)


@pytest.mark.both_engines
def test_the_forms_of_output_agree_and_the_advice_can_be_pasted(site):
    assert "no jobs yet" in site.run("usage").stderr
    site.run("submit", "--wait", "--time", "4h", "--param", "n=1,2", "--", "true", "{n}")
    report = site.json("usage", "--sweep", "last", "--by", "param:n")
    rows = list(csv.DictReader(site.run("usage", "1-2", "--csv").stdout.splitlines()))
    assert report["totals"]["runs"] == len(rows) == 2
    assert {group["value"] for group in report["groups"]} == {"1", "2"}
    longest = max(float(row["run_seconds"]) for row in rows)
    assert report["distribution"]["run_seconds"]["max"] == longest

    (advice,) = report["advice"]
    assert advice["text"] in site.run("usage").stdout
    site.run("rerun", 1, "--finished", *advice["options"])
    site.run("wait", 1)
    assert [run["time_limit_seconds"] for run in site.json("show", 1)["usage"]] == [14400, 300]


def test_mistakes_are_named(site):
    site.submit("--hold", "--", "true")
    assert "No run of these jobs has ended" in site.run("usage").stderr
    assert "param:NAME" in site.run("usage", "--by", "lr", status=2).stderr
    assert "there is no job 9" in site.run("usage", 9, status=1).stderr
    assert "not both" in site.run("usage", 1, "--sweep", 1, status=2).stderr
