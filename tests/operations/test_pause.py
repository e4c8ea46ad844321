"""A paused cluster or source takes no new work, and everything else goes on."""

import pytest

from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite
from tests.support.viewer import Viewer
from tests.support.world import Webhook
from tracker import InputError
from tracker.operations.dry_run import dry_run
from tracker.system.processes import user_name

QUEUE = {"kind": "queue", "cluster": "hpc"}


@pytest.mark.both_engines
def test_a_paused_cluster_submits_nothing_but_tracks_cancels_and_reports(rig):
    with Webhook() as webhook:
        rig.reconfigure(reporters={"hook": {"kind": "webhook", "url": webhook.url}})
        running, queued = rig.running(retries=1), rig.queued()
        rig.api.pause("hpc", reason="new <b>disks</b>")
        plain, gated = rig.submit(), rig.submit(prepare="true")
        rig.ask("cancel", queued)
        rig.slurm.end("COMPLETED")
        rig.reconfigure()
        rig.poll(3600)
        rig.report("hook")
    assert {"finish", "cancel"} <= {body["event"] for body in webhook.received}
    assert [rig.where(job)[0] for job in (running, queued)] == ["finished", "cancelled"]
    assert (len(rig.slurm.calls("sbatch")), rig.api.get(gated).stage) == (2, "waiting")
    assert (rig.stuck(), list(dry_run(rig.context))) == ([], [])

    assert f"paused by {user_name()} 1h ago: new <b>disks</b>." in rig.why(plain)
    viewer = Viewer(rig)
    assert f"paused by {user_name()}, 1h ago new <b>disks</b>" in viewer.words("/", "health")
    assert "<b>disks" not in viewer.get("/").text + viewer.get(f"/jobs/{plain}").text
    assert viewer.metrics()["paused", "cluster", "hpc"] == 1

    rig.api.resume("hpc")
    rig.tick()  # The workers are woken, so no routine poll is needed.
    assert (len(rig.slurm.calls("sbatch")), rig.api.get(gated).stage) == (3, "preparing")


@pytest.mark.parametrize("paused", ["ci", "hpc"])
def test_steps_stay_with_buildkite_while_their_source_or_cluster_is_paused(
    rig, monkeypatch, paused
):
    monkeypatch.setenv("BK_API", API_TOKEN)
    monkeypatch.setenv("BK_AGENT", AGENT_TOKEN)
    with FakeBuildkite(lambda: rig.now) as ci:
        rig.reconfigure(**ci.settings(agent_token_env="BK_AGENT", workdir=rig.site.folder))
        unwanted, _ = ci.step(), ci.step()
        rig.poll_source("ci")
        rig.api.pause(paused)
        ci.step()
        ci.cancel(ci.build_of(unwanted))
        rig.poll_source("ci")
        rig.poll()
        assert [job.state for job in rig.api.list()] == ["cancelled", "pending"]

        rig.api.resume(paused)
        rig.poll_source("ci")
        rig.poll()
        assert [job.state for job in rig.api.list()] == ["cancelled", "submitted", "submitted"]


@pytest.mark.parametrize(("paused", "adopted"), [("all", 0), ("hpc", 1)])
def test_only_the_sources_own_pause_stops_it_from_watching_jobs(rig, paused, adopted):
    rig.reconfigure(sources={"all": QUEUE})
    rig.api.pause(paused)
    rig.slurm.add(7)
    rig.poll_source("all")
    assert len(rig.api.list()) == adopted


@pytest.mark.parametrize(
    ("name", "reason", "words"),
    [
        ("hpc", None, "say cluster:hpc or source:hpc"),
        ("hcp", None, "no cluster or source 'hcp'"),
        ("source:nightly", None, "no source 'nightly'"),
        ("cluster:hpc", "two\nlines", "reason: "),
    ],
)
def test_a_wrong_name_or_reason_is_refused(rig, name, reason, words):
    rig.reconfigure(sources={"hpc": QUEUE})
    with pytest.raises(InputError, match=words):
        rig.api.pause(name, reason=reason)


def test_the_commands_say_who_paused_it_and_why(site):
    site.run("pause", "--cluster", "here", "--reason", "new disks")
    site.run("pause", "here")  # The reason is kept.
    assert "The cluster here was paused by" in site.run("submit", "--", "true").stderr
    site.run("run", "--until-idle")
    assert "ago: new disks." in site.json("show", 1)["why"]
    paused = site.json("status")["clusters"][0]["paused"]
    assert (paused["actor"], paused["reason"]) == (user_name(), "new disks")
    assert "Resumed the cluster here" in site.run("resume", "here").stderr
    site.run("wait", 1)
