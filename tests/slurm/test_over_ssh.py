"""The guarantees and the costs of a real Slurm that is reached over SSH."""

import threading
from contextlib import closing
from datetime import timedelta

import pytest

from tests.support import ssh
from tests.support.backends.ssh import SlurmOverSsh
from tests.support.site import Site, eventually
from tracker import Tracker, config
from tracker.context import Context, utc_now

pytestmark = pytest.mark.xdist_group("slurm over ssh")
LATER = {"scheduler_options": "--begin=now+1hour"}


@pytest.fixture
def node(request, tmp_path):
    with closing(SlurmOverSsh(request, tmp_path)) as node:
        yield node


@pytest.fixture
def site(tmp_path, node, site_database):
    with Site(tmp_path, site_database) as site:
        configure(site, node)
        yield site
        configure(site, node)
        site.run("connect", "--close")


def configure(site, node, **more):
    site.configure(
        hpc=node.settings | {"min_query_interval": "0.1s", "poll_interval": "0.5s"} | more
    )


def test_a_batch_that_is_cut_runs_each_job_once(site, node):
    """The third sbatch makes its job, and is still running when the connection is cut."""
    calls, runs = node.folder / "calls", node.folder / "runs"
    code = f'sbatch "$@" || exit; echo >> {calls}; [ "$(wc -l < {calls})" != 3 ] || sleep 60'
    configure(site, node, commands={"sbatch": ["sh", "-c", code, "sbatch"]})
    script = site.write("job.sh", f"#!/bin/sh\necho $TRACKER_JOB_ID >> {runs}\n")
    jobs = site.api.submit_many([{"script": str(script)}] * 5)

    def cut():
        eventually(lambda: calls.exists() and len(calls.read_text()) == 3)
        node.sandbox.control("cut")

    threading.Thread(target=cut).start()
    ended = site.api.wait(jobs, timeout="2m")
    assert [(job.state, job.attempt) for job in ended] == [("finished", n) for n in (1, 1, 1, 2, 2)]
    assert sorted(runs.read_text().split()) == list("12345")
    assert len(calls.read_text()) == 5


def test_round_trips_do_not_grow_with_the_jobs(site, node, monkeypatch):
    script, trips = site.write("job.sh", "#!/bin/sh\n"), ssh.round_trips(monkeypatch)

    def costs(number):
        jobs = site.api.submit_many([{"script": str(script)}] * number, **LATER)
        trips.clear()
        site.api.run_once()
        assert {site.api.get(job).state for job in jobs} == {"submitted"}
        to_submit = len(trips)
        trips.clear()
        site.api.run_once()
        return to_submit, sum(b"squeue" in text for text in trips), len(trips)

    few, many = costs(20), costs(60)
    assert many[0] <= few[0] + 3  # A slow machine may need more than one request for the commands.
    assert many[1] == few[1] == 1
    assert many[2] <= few[2] + 1  # A session may have to be started.


def test_a_day_of_sleep_loses_nothing(site, node):
    configure(site, node, lost_after="1m")
    slept, wait = timedelta(0), f"until [ -e {node.folder}/$TRACKER_JOB_ID ]; do sleep 0.1; done"
    with Tracker(Context.open(config.load(site.config), lambda: utc_now() + slept)) as api:
        ends, stays = api.submit_many([{"command": f"{wait}; exit 3"}, {"command": "true"} | LATER])
        eventually(lambda: api.run_once() or api.get(ends).state == "running")
        with node.outage():
            (node.folder / str(ends.id)).touch()
            eventually(lambda: len(node.live_ids()) == 1)
            slept = timedelta(days=1)
            api.run_once()
            assert [api.get(job).state for job in (ends, stays)] == ["running", "submitted"]
        ended = api.wait(ends, timeout="1m")
        assert (ended.state, ended.reason, ended.exit_code) == ("failed", "exit_code", 3)
        assert api.get(stays).state == "submitted"


def test_looking_at_jobs_opens_no_connection(site, node):
    job = site.drive(site.api.submit(command="true", **LATER), "submitted")
    site.run("connect", "--close")
    logins = ssh.logged(node.sandbox, "Accepted")
    for command in (["list"], ["show", job.id], ["status"], ["stuck"], ["stats"], ["usage"]):
        site.run(*command)
    assert ssh.logged(node.sandbox, "Accepted") == logins


def test_another_host_must_show_the_live_jobs_and_another_state_directory_waits(site, node):
    job = site.drive(site.api.submit(command="true", **LATER), "submitted")
    site.run("connect", "--close")

    def after(**changes):
        configure(site, node, lost_after="0s", ssh=node.settings["ssh"] | changes)
        site.run("run", "--once")
        site.run("connect", "--close")
        assert site.api.get(job).state == "submitted"
        return " ".join(item["explanation"] for item in site.json("stuck"))

    assert "since the change to ssh.host" in after(host="two-factor")
    assert "has changed from slurm over SSH" in after(state_dir="~/elsewhere")
    assert "ssh.host" not in after(host="behind-jump")
