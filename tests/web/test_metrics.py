"""The metrics' values; and real promtool's word on their form and on the example alerts."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support import sandboxes
from tests.support.site import ROOT
from tracker.store import leases

ALERTS = ROOT / "docs/alerts.yml"
MANUAL = ROOT / "docs/monitoring.md"


@pytest.fixture(scope="session")
def promtool():
    path = sandboxes.program("promtool")

    def run(*arguments, stdin=None):
        done = subprocess.run([path, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def take_long_over_polls(rig, monkeypatch, seconds):
    cluster = rig.context.clusters["hpc"]
    queue = cluster.queue

    def slowly(*arguments):
        rig.advance(seconds)
        return queue(*arguments)

    monkeypatch.setattr(cluster, "queue", slowly)


@pytest.mark.both_engines
def test_the_values(rig, viewer, monkeypatch):
    chat = {"kind": "command", "command": ["false"], "states": ["failed"]}
    rig.reconfigure(reporters={"chat": chat})
    assert ("last_good_poll_age_seconds", "cluster", "hpc") not in viewer.metrics()
    rig.running()
    rig.queued()
    rig.slurm.set(102, Reason="PartitionTimeLimit")
    rig.slurm.end("TIMEOUT")
    take_long_over_polls(rig, monkeypatch, 3)
    rig.poll()
    rig.report("chat")
    rig.advance(40)
    assert {key: value for key, value in viewer.metrics().items() if value} == {
        ("daemons",): 1,
        ("jobs", "hpc", "failed"): 1,
        ("jobs", "hpc", "submitted"): 1,
        ("stuck_jobs", "cannot_start", "hpc"): 1,
        ("failing", "reporter", "chat"): 1,
        ("last_good_poll_age_seconds", "cluster", "hpc"): 43,
        ("poll_duration_seconds", "cluster", "hpc"): 3,
        ("outbox_depth", "reporter:chat"): 1,
        ("outbox_age_seconds", "reporter:chat"): 40,
        ("usage_runs", "hpc", "waiting"): 1,
        ("usage_core_seconds", "hpc"): pytest.approx(61),
    }


def test_a_sources_polls_are_measured_too(rig, viewer, monkeypatch):
    rig.reconfigure(sources={"all": {"kind": "queue", "cluster": "hpc"}})
    source = rig.context.sources["all"]
    poll = source.poll
    monkeypatch.setattr(source, "poll", lambda asked: rig.advance(2) or poll(asked))
    rig.poll_source("all")
    assert viewer.metrics()["poll_duration_seconds", "source", "all"] == 2


def test_they_are_well_formed_and_all_in_the_manual(rig, viewer, promtool):
    rig.running()
    text = viewer.get("/metrics").text
    assert promtool("check", "metrics", stdin=text) == ""
    listed = re.findall(r"^\| `(tracker_\w+)`", MANUAL.read_text(), re.MULTILINE)
    assert listed == re.findall(r"^# TYPE (\w+)", text, re.MULTILINE)


def test_the_example_configuration_and_its_rules_are_valid(promtool, tmp_path):
    (example,) = re.findall(r"^```yaml\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    (tmp_path / "prometheus.yml").write_text(example)
    (tmp_path / "tracker-token").touch()
    shutil.copy(ALERTS, tmp_path)
    assert "7 rules found" in promtool("check", "config", "prometheus.yml")


def test_each_alert_fires_on_real_metrics_and_none_while_all_is_well(
    rig, viewer, promtool, monkeypatch
):
    def case(*alerts, up=1):
        """If the metrics stay for an hour as they are now, just these alerts fire."""
        lines = viewer.get("/metrics").text.splitlines() if up else []
        samples = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
        samples.append(['up{job="tracker"}', up])
        firing = [{"labels": f'{{alertname="Tracker{name}"}}', "value": 1} for name in alerts]
        question = 'max by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": f"{v}+0x60"} for name, v in samples],
            "promql_expr_test": [{"expr": question, "eval_time": "1h", "exp_samples": firing}],
        }

    rig.running()
    cases = [case(), case("NotScraped", up=0)]
    take_long_over_polls(rig, monkeypatch, 45)
    rig.poll()
    cases.append(case("PollsSlow"))
    rig.slurm.fail("squeue", "Unable to contact slurm controller")
    rig.ask("cancel", 1)
    rig.poll(3600)
    lasting = ("PollsSlow", "Failing", "OutboxLate", "JobsStuck")
    cases.append(case("PollsStale", *lasting))
    leases.give_back(rig.database, rig.session.lease.holder)
    cases.append(case("DaemonDown", *lasting))

    plan = rig.site.write("plan.yml", json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    assert "SUCCESS" in promtool("test", "rules", plan)
