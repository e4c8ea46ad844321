from pathlib import Path

import pytest

from tests.support.fake_cockpit import TOKEN, FakeCockpit, catch_up, unreliable_cockpits
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("htcondor")

RERUN = "[ -e first-run ] || { touch first-run; sleep 600; }"


def number(native_id):
    return int(native_id.removesuffix(".0")) << 32


def test_runs_reach_each_clustercockpit_through_an_outage_and_lost_replies(site, pool):
    log = pool.sandbox.environment["CONDOR_SANDBOX_EVENT_LOG"]
    source = {"kind": "htcondor-log", "cluster": "hpc", "path": log, "start_at": "end"}
    sources = {"pool": source | {"poll_interval": "1s"}}
    with unreliable_cockpits(
        site, pool.settings | {"poll_interval": "0.3s"}, sources=sources
    ) as cockpits:
        daemon = site.start("run")
        ours = site.api.submit(command=RERUN, name="ours", account="bio", cpus=2, time="1h")
        ours = site.until(ours, "running")
        script = site.write("theirs.sh", "#!/bin/sh\nexec sleep 600\n")
        theirs = pool.submit(script, "theirs")
        never = pool.submit(script, "never", "requirements=false")
        eventually(lambda: len(site.api.list(state="running")) == 2)
        site.until_exists("first-run")
        pool.run("condor_vacate_job", ours.native_id)
        pool.run("condor_rm", theirs, never)
        site.api.wait([ours, f"hpc:{theirs}"], timeout="2m")
        daemon.terminate()
        daemon.wait()
        catch_up(site, cockpits)

    own = number(ours.native_id)
    runs = {own: "preempted", own + 10**12: "completed", number(theirs): "cancelled"}
    for cockpit in cockpits:
        assert sorted(cockpit.states) == sorted(runs.items())
        record = next(record for record in cockpit.records if record["jobId"] == own + 10**12)
        expected = {"project": "bio", "partition": "main", "walltime": 3600, "numHwthreads": 2}
        expected |= {"resources": [{"hostname": "localhost"}]}
        assert {name: record[name] for name in expected} == expected


def test_a_site_moves_from_the_first_script_while_jobs_run(site, pool):
    def began(native_id):
        return pool.run("condor_q", native_id, "-af", "JobCurrentStartDate").strip()

    def start(name):
        native_id = pool.submit(script, name, "accounting_group=bio", "accounting_group_user=guest")
        eventually(lambda: f'"Cluster": {native_id.removesuffix(".0")},' in executed())
        return native_id

    def executed():
        events = log.read_text().split("\n}\n")
        return "".join(event for event in events if '"ExecuteEvent"' in event)

    log = Path(pool.sandbox.environment["CONDOR_SANDBOX_EVENT_LOG"])
    script = site.write("theirs.sh", "#!/bin/sh\nexec sleep 600\n")
    with FakeCockpit("1.5") as cockpit:
        kept, gone = start("kept"), start("gone")
        for native_id in (kept, gone):
            cockpit.add(number(native_id), int(began(native_id)))
        pool.run("condor_rm", gone)
        eventually(lambda: not began(gone))

        source = {"kind": "htcondor-log", "cluster": "hpc", "path": log, "start_at": "end"}
        sweep = {"sweep_interval": "1h", "sweep_unmatched": True}
        reporter = cockpit.settings(token_env="", token_file=site.write("token", TOKEN), **sweep)
        site.configure(
            settings={"sources": {"pool": source}, "reporters": {"cc": reporter}},
            hpc=pool.settings | {"project": "AccountingGroup"},
        )
        would = (
            f"cc: would stop the record {number(gone)} as cancelled, since {gone} is not running"
        )
        assert site.run("run", "--dry-run").stdout.splitlines() == [would]
        site.run("run", "--once")
        assert cockpit.states == [(number(kept), "running"), (number(gone), "cancelled")]

        new = start("new")
        eventually(lambda: site.run("run", "--once") and cockpit.records[2:])
        record = cockpit.records[2]
        assert (record["startTime"], record["project"]) == (int(began(new)), "bio.guest")
        pool.run("condor_rm", kept, new)
