"""Buildkite's GPU spill-over and excluded nodes, on a real Slurm whose node has made-up GPUs."""

import re

import pytest

from tests.support import sandboxes
from tests.support.fake_buildkite import AGENT_TOKEN, API_TOKEN, FakeBuildkite
from tests.support.site import eventually
from tracker.operations import doctor

pytestmark = pytest.mark.xdist_group("slurm-gpus")

CLUSTER = {
    "SLURM_SANDBOX_GPUS": "gpu:p100:2,gpu:v100:2,gpu:h100:2",
    "SLURM_SANDBOX_EXTRA_CONF": """
NodeName=n-22-[01-06] State=FUTURE
SuspendProgram=/bin/true
ResumeProgram=/bin/true
NodeName=c[1-2] NodeAddr=127.0.0.[2-3] State=CLOUD Gres=gpu:a100:4
PartitionName=cloud Nodes=c[1-2] SuspendTime=600
""",
}


@pytest.fixture(scope="module", params=["22.05", "24.11"])
def slurm_sandbox(request):
    release = {"SANDBOX_SLURM_RELEASE": sandboxes.newer_slurm()} if request.param == "24.11" else {}
    with sandboxes.started("slurm", "--no-accounting", env=CLUSTER | release) as sandbox:
        yield sandbox


@pytest.fixture
def ci(site, slurm, monkeypatch):
    for name, value in {"BK_API": API_TOKEN, "BK_AGENT": AGENT_TOKEN, **slurm.environment}.items():
        monkeypatch.setenv(name, value)
    with FakeBuildkite(limit=10_000) as fake:

        def configure(**more):
            settings = fake.settings(agent_token_env="BK_AGENT", workdir=site.folder, **more)
            site.configure(
                settings=settings, hpc={"scheduler": "slurm", "min_query_interval": "0s"}
            )

        fake.configure = configure
        yield fake


def submit(site, ci, *steps):
    """Let the tracker submit a step for each list of tags, and return their jobs."""
    build = ci.build()
    keys = [ci.step(*tags, build=build, command="sleep 600")["id"] for tags in steps]
    site.run("run", "--once")
    return [site.api.list(key=key)[0] for key in keys]


def field(slurm, job, name):
    found = re.search(rf" {name}=(\S+)", slurm.run("scontrol", "show", "job", job.native_id))
    return found and found[1]


def gpus(slurm, job):
    return field(slurm, job, "TresPerNode").partition("gpu:")[2]


def checked(site):
    return next(it for it in doctor.run_checks(str(site.config)) if it.check == "source ci")


def test_steps_spill_over_while_the_default_type_is_congested(site, slurm, ci):
    spill = {"gpu_type": "p100", "gpu_spill_types": ["v100", "h100"], "gpu_spill_threshold": 1}
    ci.configure(**spill)
    assert checked(site).status == "ok"
    for gres in ("gpu:p100:2", "gpu:v100:1", "gpu:p100:1"):
        slurm.run("sbatch", f"--gres={gres}", "--output=/dev/null", "--wrap=sleep 600")
    eventually(lambda: slurm.run("squeue", "-h", "-o", "%T").split().count("RUNNING") == 2)

    one, two = ["slurm_gpus=1"], ["slurm_gpus=2"]
    jobs = submit(site, ci, one, two, ["slurm_gres=gpu:p100:1"], one, one)
    assert [gpus(slurm, job) for job in jobs] == ["p100:1", "h100:2", "p100:1", "v100:1", "p100:1"]
    choice = site.api.history(jobs[1])[0]
    assert (choice.event, choice.detail) == (
        "note",
        "GPU type h100 instead of p100: no node has 2 p100 free, and 2 pending for that type is "
        "more than 1",
    )
    shown = site.run("show", jobs[1].id).stdout
    assert choice.detail in shown
    assert "--gres=gpu:h100:2" in shown


def test_settings_that_leave_no_node_hold_the_steps(site, slurm, ci):
    ci.configure(gpu_type="a100", partition="main", exclude="node1")
    faults = [
        "exclude: it leaves no node in the partition main",
        "gpu_type: no node in the partition main has the GPU type a100",
    ]
    assert checked(site).detail == "; ".join(faults)
    jobs = submit(site, ci, [], ["slurm_gpus=1"])
    assert [(job.state, job.detail.partition("at fault: ")[2]) for job in jobs] == [
        ("pending", fault) for fault in faults
    ]


def test_cloud_nodes_count_although_slurm_may_hide_them(site, slurm, ci):
    ci.configure(gpu_type="a100", partition="cloud", exclude="c2")
    assert checked(site).status == "ok"
    slurm.run("scontrol", "update", "PartitionName=cloud", "State=DOWN")  # No node is to start.
    (job,) = submit(site, ci, ["slurm_gpus=1"])
    assert (gpus(slurm, job), field(slurm, job, "ExcNodeList")) == ("a100:1", "c2")


def test_the_sites_reservation_counts(site, slurm, ci):
    ci.configure(gpu_type="p100", gpu_spill_types=["v100"], gpu_reservation="ci")
    assert checked(site).detail == "gpu_reservation: Slurm has no reservation ci"
    (job,) = submit(site, ci, ["slurm_gpus=1"])
    assert (job.state, "at fault: gpu_reservation" in job.detail) == ("pending", True)
    reservation = ["Reservation=ci", "StartTime=now", "Duration=10", "Users=root", "Nodes=node1"]
    slurm.run("scontrol", "create", *reservation, "Flags=IGNORE_JOBS")
    try:
        (job,) = submit(site, ci, ["slurm_gpus=1"])
        assert site.api.history(job)[0].detail == "GPU type p100: node1 has 1 free"
        assert field(slurm, job, "Reservation") == "ci"
    finally:
        slurm.run("scancel", "--user=root")
        eventually(lambda: not slurm.run("squeue", "--noheader"))
        slurm.run("scontrol", "delete", "Reservation=ci")


def test_a_node_that_slurm_does_not_know_holds_steps_only_if_the_site_named_it(site, slurm, ci):
    file = site.write("excluded", "n-22-[01,04-06]\nn-21-14\n")
    ci.configure(exclude=file)
    assert checked(site).detail == "exclude: Slurm has no node n-21-14"
    held, opted_out = submit(site, ci, [], ["exclude=false"])
    assert (held.state, field(slurm, opted_out, "ExcNodeList")) == ("pending", "(null)")
    assert held.detail.endswith("exclude: Slurm has no node n-21-14")

    file.write_text("n-22-[01,04-06]\n")
    assert checked(site).status == "ok"
    (own_mistake,) = submit(site, ci, ["slurm_nodelist=nope"])
    assert (own_mistake.state, own_mistake.reason) == ("failed", "rejected")
    eventually(lambda: site.run("run", "--once") and site.api.get(held).native_id)
    assert field(slurm, site.api.get(held), "ExcNodeList") == "n-22-[01,04-06]"
