"""The `buildkite` source's clusters, paused queues, excluded nodes and agent token."""

from datetime import timedelta

import pytest

from tests.support.fake_buildkite import cycle, error
from tests.support.server import Answer
from tracker import InputError
from tracker.hosts.local import LocalHost
from tracker.operations import doctor
from tracker.operations.dry_run import dry_run
from tracker.sources.buildkite import agent, exclusions

NO_SCOPE = Answer(403, {"message": "The token lacks the scope read_clusters"})
REFUSED = "sbatch: error: Batch job submission failed: "


def keys(rig):
    return {job.key for job in rig.api.list()}


def finding(rig):
    return next(it for it in doctor.run_checks(str(rig.site.config)) if it.check == "source ci")


def submitted(rig, name):
    """Return the value that each call of sbatch had for a flag."""
    calls = (dict(flag.partition("=")[::2] for flag in call) for call in rig.slurm.calls("sbatch"))
    return [call.get(f"--{name}") for call in calls]


def test_only_the_steps_of_our_cluster_are_taken_or_adopted(rig, ci):
    ours, theirs = ci.cluster("other", "central"), ci.cluster("central")
    wanted, foreign = ci.step(cluster_id=ours), ci.step(cluster_id=theirs)
    ci.step()
    for cluster_id in (ours, theirs):
        ci.step(queue=None, cluster_id=cluster_id)
    rig.slurm.add(1, Name="buildkite", Comment=foreign["web_url"])
    with pytest.raises(InputError, match="set cluster_id to"):
        rig.context.sources["ci"].check_health()
    ci.configure(cluster_id=ours.upper())
    cycle(rig)
    assert (keys(rig), error(rig), finding(rig).status) == ({wanted["id"]}, None, "ok")
    ci.configure(cluster_id=ours, queue="centre")
    assert "has no queue centre" in finding(rig).detail


@pytest.mark.parametrize("is_clustered", [True, False])
def test_a_step_with_no_queue_belongs_to_the_default_one(rig, ci, is_clustered):
    ci.configure(queue="central" if is_clustered else "default")
    step = ci.step(queue=None, cluster_id=ci.cluster("central") if is_clustered else None)
    ci.step(queue=None, cluster_id=ci.cluster("other", "central", "default"))
    cycle(rig)
    cycle(rig)
    assert keys(rig) == {step["id"]}
    assert sum("/clusters/" in it.path for it in ci.requests) == (4 if is_clustered else 2)


def test_a_token_that_cannot_read_clusters_leaves_such_a_step_alone(rig, ci, caplog):
    ci.configure(cluster_id=(cluster_id := ci.cluster("central")))
    ci.fail(NO_SCOPE, only_if="/clusters/")
    tagged, bare = ci.step(cluster_id=cluster_id), ci.step(queue=None, cluster_id=cluster_id)
    cycle(rig)
    assert (keys(rig), bare["id"] in caplog.text) == ({tagged["id"]}, True)
    assert "has the scope read_clusters" in finding(rig).detail


@pytest.mark.parametrize("can_read_clusters", [True, False])
def test_nothing_starts_while_the_queue_is_paused(rig, ci, can_read_clusters):
    cluster_id = ci.cluster("central")
    if not can_read_clusters:
        ci.fail(NO_SCOPE, only_if="/clusters/")
    running = ci.step(cluster_id=cluster_id)
    cycle(rig)
    ci.step(cluster_id=cluster_id)
    rig.poll_source("ci")
    ci.clusters[cluster_id][0]["dispatch_paused"] = True
    ci.step(cluster_id=cluster_id)
    ci.cancel(ci.build_of(running))
    cycle(rig)
    assert "Buildkite has paused the queue central" in rig.why(2)
    ci.configure()
    rig.poll()
    assert [job.state for job in rig.api.list()] == ["cancelled", "pending"]
    assert (rig.events(2), rig.stuck()) == ([], [])
    rig.advance(30)
    assert "job 2: would wait, since Buildkite has paused the queue central" in dry_run(rig.context)
    ci.clusters[cluster_id][0]["dispatch_paused"] = False
    cycle(rig)
    assert [job.state for job in rig.api.list()] == ["cancelled", "submitted", "submitted"]


def test_a_build_that_is_too_old_to_be_listed_is_not_taken_for_paused(rig, ci):
    build = ci.build(age=timedelta(hours=96, seconds=-10))
    ci.step(build=build, cluster_id=ci.cluster("central"))
    rig.poll_source("ci")
    rig.advance(30)
    cycle(rig)
    assert rig.where(1) == ("submitted", None)


@pytest.mark.parametrize(
    "setting",
    ["n-21-14,n-22-[01,04-06]", "n-21-14, n-22-[01, 04-06]", ["n-21-14", "n-22-[01,04-06]"]],
)
def test_excluded_nodes_join_the_steps_own_unless_it_opts_out(rig, ci, setting):
    ci.configure(exclude=setting)
    for tags in ([], ["slurm_exclude=mine"], ["exclude=false"]):
        ci.step(*tags)
    cycle(rig)
    site = "n-21-14,n-22-[01,04-06]"
    assert submitted(rig, "exclude") == [site, f"mine,{site}", None]


def test_the_file_of_excluded_nodes_is_read_at_the_submission_and_a_fault_in_it_holds(rig, ci):
    file = rig.site.write("excluded", "old")
    ci.configure(exclude=file)
    step = ci.step()
    rig.poll_source("ci")
    for text, words in (("n[1-", "'n[1-' is not a node's name"), (None, "No such file")):
        file.write_text(text) if text else file.unlink()
        rig.poll()
        rig.poll_source("ci")
        assert words in rig.why(1)
        assert words in error(rig)
        assert words in finding(rig).detail
        assert rig.stuck() == [(None, "misconfigured")]
    file.write_text("new")
    rig.poll()
    cycle(rig)
    assert (submitted(rig, "exclude"), step["state"], rig.stuck()) == (["new"], "scheduled", [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "nodes"),
    [("# slow\r\na1  # fan\r\n\r\nb[1-2,5],\r\nc1 d1", "a1,b[1-2,5],c1,d1"), ("\n", "")],
)
def test_the_file_as_people_save_it(tmp_path, encoding, text, nodes):
    (tmp_path / "nodes").write_bytes(text.encode(encoding))
    assert exclusions.read(str(tmp_path / "nodes"), LocalHost(tmp_path)) == nodes


@pytest.mark.parametrize(
    ("setting", "tag", "refusal"),
    [
        ("partition", "partition=own", "Invalid partition name specified"),
        ("account", "partition=own", "Invalid account or account/partition combination specified"),
        ("reservation", "slurm_reservation=own", "Requested reservation is invalid"),
    ],
)
def test_a_wrong_setting_holds_a_step_but_a_wrong_tag_fails_it(rig, ci, setting, tag, refusal):
    ci.configure(**{setting: "wrong"})
    steps = ci.step(), ci.step(tag)
    rig.slurm.fail("sbatch", REFUSED + refusal)
    cycle(rig)
    assert [step["state"] for step in steps] == ["scheduled", "failed"]
    assert f"at fault: {setting}: " in rig.why(1)
    rig.slurm.clear_faults()
    ci.configure(**{setting: "right"})
    cycle(rig)
    assert (rig.where(1), submitted(rig, setting)[-1]) == (("submitted", None), "right")


def test_a_gpu_type_that_no_node_has_holds_a_step_until_it_is_taken_out(rig, ci):
    node = "NodeName=g1 Gres=gpu:p100:2 State=IDLE Partitions=gpu\\nPartitionName=gpu Nodes=g1"
    commands = rig.cluster_settings["commands"]
    rig.cluster_settings["commands"] = commands | {"scontrol": ["sh", "-c", f"printf '{node}'"]}
    ci.configure(gpu_type="p10", gpu_spill_types=["h10"])
    ci.step("slurm_gpus=2")
    cycle(rig)
    faults = "gpu_type: Slurm has no GPU type p10; gpu_spill_types: Slurm has no GPU type h10"
    assert (finding(rig).detail, "no GPU type p10" in rig.why(1)) == (faults, True)
    rig.cluster_settings["commands"] = commands
    ci.configure()
    cycle(rig)
    assert submitted(rig, "gres") == ["gpu:2"]


def test_the_doctor_names_settings_that_cannot_work(rig, ci):
    ci.configure(agent_config="/no/such.cfg")
    assert finding(rig).detail.startswith("agent_config: cannot read /no/such.cfg: No such file")
    rig.cluster_settings.clear()
    rig.cluster_settings["scheduler"] = "local"
    ci.configure(reservation="UCIT0011", exclude="n1")
    assert finding(rig).detail.startswith("reservation, exclude: no effect, because")


def test_if_slurm_cannot_say_what_is_free_it_is_asked_once_and_the_default_is_kept(rig, ci):
    ci.configure(gpu_type="p100", gpu_spill_types=["v100"], partition="gpu")
    build = ci.build()
    for _ in range(60):
        ci.step("slurm_gpus=2", build=build)
    rig.slurm.fail("scontrol", "Access/permission denied", only_if="show")
    cycle(rig)
    assert submitted(rig, "gres") == ["gpu:p100:2"] * 60
    shown = [call for call in rig.slurm.calls("scontrol") if "show" in call]
    assert sum("config" not in call for call in shown) == 1
    assert rig.events(60) == ["note", "submit", "hold", "release"]
    assert "GPU type p100: Slurm could not say" in rig.api.history(60)[0].detail


def test_a_step_that_is_refused_again_and_again_gets_no_note_for_each_try(rig, ci):
    ci.configure(gpu_type="p100", gpu_spill_types=["v100"], partition="wrong")
    ci.step("slurm_gpus=2")
    rig.slurm.fail("sbatch", REFUSED + "Invalid partition name specified")
    for _ in range(4):
        cycle(rig, 60)
    rig.slurm.clear_faults()
    cycle(rig, 60)
    assert len(submitted(rig, "gres")) == 5
    assert rig.events(1) == ["note", "note", "submit", "hold", "release"]


def test_the_agents_token_is_in_the_first_of_its_four_places(rig, ci, tmp_path, monkeypatch):
    folders = [tmp_path / name for name in ("installed", "home", "local", "etc")]
    for folder in folders:
        folder.mkdir()
        (folder / "buildkite-agent.cfg").write_text(f"token=old\ntoken={folder.name} # new\n")
    (folders[0] / "buildkite-agent").touch(0o755)
    (tmp_path / "buildkite-agent").symlink_to(folders[0] / "buildkite-agent")
    monkeypatch.setattr(agent, "CONFIG_DIRECTORIES", folders[1:])
    ci.configure(agent_token_env="", agent_command=tmp_path / "buildkite-agent")
    settings = rig.context.sources["ci"].settings
    for folder in folders:
        assert agent.token(settings) == folder.name
        (folder / "buildkite-agent.cfg").write_text("name=x\n")
        assert agent.token(settings) is None
        (folder / "buildkite-agent.cfg").unlink()
    (folders[0] / "buildkite-agent.cfg").mkdir()
    with pytest.raises(InputError, match="cannot read the agent token"):
        agent.token(settings)
