"""A program runs a sweep, looks at its failures, and runs them again, with no daemon."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests.support.site import eventually
from tracker import InputError, Tracker, TrackerError, WaitTimeoutError
from tracker.core.serialization import plain

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
TIME = "datetime64[us, UTC]"


def types(rows, *columns):
    return [str(pd.DataFrame(rows)[column].dtype) for column in columns]


@pytest.mark.both_engines
def test_from_a_sweep_to_its_figures(site):
    api = site.api
    script = site.write("train.sh", '#!/bin/sh\necho "lr $1"; printf done; echo oh >&2; exit "$2"')
    rows = [{"lr": 0.1, "code": 0}, {"lr": 1.0, "code": 3}]
    good, bad = sweep = api.submit_sweep(
        script, ["{lr}", "{code}"], each=rows, error="{lr}.err", time="9h"
    )
    merge = api.submit(command="true", after_ok=sweep)
    assert api.logs(bad) == ""
    assert {job.id: job.state for job in api.as_completed([*sweep, merge, good])} == {
        good.id: "finished",
        bad.id: "failed",
        merge.id: "cancelled",
    }
    assert repr(api.get(bad)) == "<Job 2 'train.sh[1]' failed (exit code 3) lr=1.0 code=3>"
    assert api.logs(sweep) == ["lr 0.1\ndone\noh\n", "lr 1.0\ndone\noh\n"]
    parts = ({"tail": 1, "only": "output"}, {"only": "error"}, {"grep": "^lr"})
    assert [api.logs(bad, **part) for part in parts] == ["done", "oh\n", "lr 1.0\n"]
    assert plain(api.show(bad)) == site.json("show", bad.id)

    (stats,) = api.stats(sweep=good)
    assert (stats.cluster, stats.finished, stats.failures) == ("here", 1, {"exit_code": 1})
    assert stats.run_seconds_p95 == site.json("stats", "--sweep", 1)["run_seconds"]["p95"]
    assert [(it.cluster, it.jobs) for it in api.stats(combined=True)] == [(None, 3)]
    assert types([stats], "failed", "run_seconds_median") == ["int64", "float64"]
    for jobs in (api.list(sweep=good), api.sql("SELECT * FROM jobs WHERE id < 3 ORDER BY id")):
        assert types(jobs, "exit_code", "ended_at", "run_seconds") == ["int64", TIME, "float64"]
        assert pd.DataFrame(jobs).query("state == 'failed'").parameters.item()["lr"] == "1.0"
    sums = api.sql("SELECT sum(id) AS a, avg(id) AS a, max(ended_at) AS latest FROM jobs")
    assert types(sums, "a", "a_2", "latest") == ["int64", "float64", TIME]
    assert api.sql("SELECT id, name FROM jobs WHERE id = 0").columns == ["id", "name"]
    for runs in (api.usage(sweep), api.sql("SELECT * FROM usage")):
        assert types(runs, "job_id", "ended_at", "core_hours") == ["int64", TIME, "float64"]
    totals = pd.DataFrame(api.usage_totals(sweep=good, by="param:lr"))
    assert (sorted(totals["param:lr"]), totals.runs.sum()) == (["0.1", "1.0"], 2)
    assert [advice.runs for advice in api.advice(sweep)] == [2]

    script.write_text('#!/bin/sh\necho "$FIX"')
    assert api.rerun(sweep, dry_run=True) == api.get([bad, merge])
    again = api.wait(api.rerun(sweep, env={"FIX": "fixed {lr}"}))
    assert [(job.id, job.state) for job in again] == [(2, "finished"), (3, "finished")]
    assert (api.logs(bad), api.logs(bad, attempt=1, grep="lr")) == ("fixed 1.0\n", "lr 1.0\n")
    assert (api.script(bad), "exit" in api.script(bad, attempt=1)) == (script.read_text(), True)


@pytest.mark.sqlite
def test_what_cannot_be_done_is_not_passed_over(site):
    api = site.api
    done = api.wait(api.submit(command="echo hi", output="out"))
    live = api.submit(command="true", hold=True)
    with pytest.raises(TrackerError, match="job 1 is not run again: it has finished"):
        api.rerun(done)
    with pytest.warns(UserWarning, match="Not run again: job 2"):
        assert api.rerun([done, live]) == []
    with pytest.raises(InputError, match=r"grep: .* not a regular expression"):
        api.logs(done, grep="(")

    (site.folder / "out").unlink()
    for read in (api.logs, lambda job: list(api.follow(job))):
        with pytest.raises(TrackerError, match="the output of job 1 is missing"):
            read(done)
    with pytest.warns(UserWarning, match="the output of job 1 is missing"):
        assert api.logs([done, live]) == ["", ""]

    in_order = api.as_completed([live, done], timeout=0)
    assert next(in_order) == done
    with pytest.raises(WaitTimeoutError, match="job 2 is still"):
        next(in_order)
    with pytest.raises(WaitTimeoutError):
        api.wait(live, timeout=0, cancel_on_exit=True)
    assert api.get(live).state == "cancelled"


@pytest.mark.sqlite
def test_the_work_goes_on_inside_a_loop_and_ends_with_it(site):
    api = site.api
    slow = api.submit(command=rf"printf '\303'; {UNTIL_GO}; printf '\251'")
    quick, last = api.submit(command="true"), api.submit(command="true", after_ok=slow)
    held = api.submit(command="true", hold=True)
    for job in api.as_completed([slow, quick, last, held]):
        assert job.id == quick.id
        pieces = api.follow(slow)
        first = next(pieces)
        site.write("go", "")
        assert first + "".join(pieces) == "é"
        eventually(lambda: api.get(last).state == "finished")
        break
    assert (api.status()["commands"], api.get(held).state) == ([], "held")

    abandoned = api.as_completed([quick, held])
    next(abandoned)
    eventually(lambda: api.status()["commands"])
    api.close()
    assert site.json("status")["commands"] == []
    with pytest.raises(TrackerError, match="closed during the wait"):
        next(abandoned)


@pytest.mark.both_engines
def test_threads_submit_and_wait_on_one_tracker(site):
    api = site.api

    def run(number):
        job = api.submit(command=f"echo {number} | tee -a ran")
        ended = api.wait(job) if number % 2 else next(api.as_completed([job]))
        return ended.state, ended.attempt, api.logs(job)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(8))) == [("finished", 1, f"{n}\n") for n in range(8)]
    assert sorted((site.folder / "ran").read_text().split()) == list("01234567")
    assert api.status()["commands"] == []


@pytest.mark.sqlite
def test_a_program_looks_after_the_tracker(site):
    api = site.api
    job = api.submit(command="true", cleanup="false")
    assert api.preview_pass() == site.run("run", "--dry-run").stdout.splitlines() != []
    api.run_until_idle()
    assert plain(api.stuck()) == site.json("stuck")
    assert [(row["job_id"], list(row)) for row in api.stuck()] == [(job.id, api.stuck().columns)]
    assert [row["check"] for row in api.doctor()] == [row["check"] for row in site.json("doctor")]

    pid = api.start_daemon()
    try:
        assert [daemon["pid"] for daemon in api.status()["daemons"]] == [pid]
    finally:
        api.stop_daemon()
    assert not api.status()["running"]
    api.backup(site.folder / "copy.db")
    with pytest.raises(InputError, match="exists already"):
        api.backup(site.folder / "copy.db")
    assert (api.prune("1d"), api.prune(0, dry_run=True)) == (0, 1)


@pytest.mark.sqlite
def test_a_program_that_leaves_a_notification_to_nobody_is_told_so(site, hook, monkeypatch):
    monkeypatch.setenv("PHONE", hook.url.replace("http", "json", 1))
    reporters = {"phone": {"kind": "notify", "url_env": "PHONE"}}
    site.configure(settings={"reporters": reporters}, here={"scheduler": "local"})
    with (
        pytest.warns(UserWarning, match="nobody will send the notification"),
        Tracker.open(site.config) as tracker,
    ):
        tracker.submit(command="true", notify="fail")

    with Tracker.open(site.config) as tracker, monkeypatch.context() as notebook:
        notebook.setattr(sys, "ps1", "In : ", raising=False)
        with pytest.warns(UserWarning, match="nobody will send the notification"):
            tracker.submit(command="true", notify="fail")

    never_closed = (
        "import tracker\n"
        "tracker.Tracker.open().submit(command='true', notify='fail', hold=True)\n"
        "tracker.executor(notify='fail', hold=True).submit(abs, 1)"
    )
    monkeypatch.setenv("TRACKER_CONFIG", str(site.config))
    program = [sys.executable, "-W", "always", "-c", never_closed]
    ended = subprocess.run(program, capture_output=True, text=True, check=True, timeout=60)
    assert ended.stderr.count("nobody will send the notification") == 2
    with Tracker.open(site.config) as tracker:
        tracker.cancel([3, 4])
