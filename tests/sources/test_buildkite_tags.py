from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.core.validation import validate
from tracker.hosts.local import LocalHost
from tracker.schedulers.pbs import options as qsub
from tracker.schedulers.slurm import options as sbatch
from tracker.sources.buildkite import tags
from tracker.sources.buildkite.settings import BuildkiteSettings

REQUIRED = {
    "kind": "buildkite",
    "cluster": "c",
    "organization": "o",
    "queue": "q",
    "token_env": "T",
}
DEFAULTS = {"partition": "cpu", "gpu_partition": "gpu", "account": "lab", "exclude": "n[1-3]"}
DEFAULTS |= {"reservation": "cpus", "gpu_reservation": "gpus", "gpu_type": "p100"}


def site(**more):
    return validate(BuildkiteSettings, REQUIRED | more, noun="setting")


def read(text, scheduler="slurm", **more):
    given = dict(tag.split("=", 1) for tag in text.split())
    return tags.resources(given, "URL", scheduler, site(**DEFAULTS | more))


@pytest.mark.parametrize(
    ("given", "partition", "flags"),
    [
        ("", "cpu", "--reservation=cpus"),
        ("slurm_mem=8G", "cpu", "--mem=8G --reservation=cpus"),
        ("slurm_reservation=false partition=fast slurm_partition=x", "fast", "--partition=x"),
        ("slurm_reservation=mine pbs_q=other", "cpu", "--reservation=mine"),
        ("slurm_gpus=2", "gpu", "--reservation=gpus --gres=gpu:p100:2"),
        ("slurm_gpus_per_task=2 slurm_ntasks=2", "gpu", "--ntasks=2 --gres=gpu:p100:4"),
        ("slurm_gpus_per_node=1 slurm_nodes=3", "gpu", "--nodes=3 --gres=gpu:p100:3"),
        ("slurm_gres=gpu:1", "gpu", "--gres=gpu:1 --reservation=gpus"),
        ("slurm_gres=gpu:h100:1", "gpu", "--gres=gpu:h100:1"),
        ("slurm_gpus=h100:1", "gpu", "--gpus=h100:1"),
    ],
)
def test_slurm_tags(given, partition, flags):
    found = read(given)
    assert found.scheduler_options == ("--comment=URL", *flags.split())
    assert found[1:4] == (partition, "lab", timedelta(minutes=65))


@pytest.mark.parametrize(
    ("given", "scheduler", "defaults"),
    [
        ("", "slurm", "account exclude partition reservation"),
        ("partition=x slurm_reservation=y exclude=false", "slurm", "account"),
        ("slurm_gpus=2", "slurm", "account exclude gpu_partition gpu_reservation gpu_type"),
        ("slurm_gpus=h100:1", "slurm", "account exclude gpu_partition"),
        ("pbs_l_ngpus=1", "pbs", "account gpu_partition"),
        ("pbs_q=x", "pbs", "account"),
    ],
)
def test_which_settings_a_step_leaves_to_the_site(given, scheduler, defaults):
    assert sorted(read(given, scheduler).defaults) == defaults.split()


def test_tags_replace_the_defaults():
    found = read("exclude=false slurm_time=2:00 slurm_account=x", allow_tags=["slurm_account"])
    assert found.scheduler_options[1:] == ("--time=2:00", "--account=x", "--reservation=cpus")
    assert (found.account, found.time) == (None, None)


def test_a_bare_flag_cannot_swallow_one_of_the_sites():
    found = read("slurm_qos=true slurm_exclusive=True", allow_tags=["slurm_qos"])
    assert found.scheduler_options[-3:] == ("--reservation=cpus", "--qos", "--exclusive")


def test_pbs_tags_are_options_that_the_adapter_takes(tmp_path):
    found = read("pbs_l_select=2:ngpus=4 slurm_wrap=x", "pbs")
    assert found[:4] == (("-m n", "-l select=2:ngpus=4"), "gpu", "lab", timedelta(minutes=65))
    request = Request(command="true", scheduler_options=found[0])
    asked = qsub.interpret(request, None, {}, LocalHost(tmp_path))
    assert "select=2:ngpus=4" in " ".join(asked.options)
    assert read("pbs_q=preempt pbs_l_walltime=1:00", "pbs")[1::2] == (None, None)


@pytest.mark.parametrize(
    "given",
    [
        *("slurm_output=x", "slurm_out=x", "slurm_export=ALL", "slurm_comment=x", "slurm_qos=high"),
        *("slurm_time=true", "slurm_mem=$(id)", "slurm_nodelist=/etc/shadow", "slurm_mem="),
        *("partition=--wrap=id", "slurm_gpus=many", "pbs_v=A=b", "pbs_l_mem=1gb,other=1"),
    ],
)
def test_what_a_pull_request_may_not_ask_for(given):
    with pytest.raises(InputError):
        read(given, "pbs" if given.startswith("pbs") else "slurm")


@given(st.dictionaries(st.sampled_from(tags.ALLOWED), st.text("ao1 -=,:/\n$") | st.just("true")))
def test_no_value_reaches_an_option_of_the_trackers(given):
    try:
        flags = tags.resources(given, "URL", "slurm", site(**DEFAULTS)).scheduler_options
    except InputError:
        return
    assert sbatch.as_flags(flags) == flags
    assert sbatch.read((), flags, {}) == {"comment": "URL"}


def test_modules():
    assert tags.modules({"modules": " julia/1.10  cuda/12.2 "}) == "julia/1.10 cuda/12.2"
    for value in ("a,error=x", "$(id)", "-f x", "/tmp/mine", "a\nb", "a" * 100_000 + "!"):
        with pytest.raises(InputError):
            tags.modules({"modules": value})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"allow_tags": ["slurm_out"]}, "override the handshake"),
        ({"allow_tags": ["pbs_v"]}, "override the handshake"),
        ({"allow_tags": ["qos"]}, "such as slurm_qos"),
        ({"output": "/logs/{build}/x"}, "did you mean 'build_id'"),
        ({"cluster_id": "Default cluster"}, "must be the UUID"),
        ({"gpu_spill_types": ["v100"]}, "needs gpu_type"),
        ({"gpu_type": "p100", "gpu_spill_threshold": 3}, "needs gpu_spill_types"),
        ({"exclude": "n[1-3"}, r"'n\[1-3' is not a node's name"),
        ({"exclude": "n[3-1]"}, "goes backwards"),
        ({"exclude": ["n1", 2]}, "must be a host list"),
        ({"exclude": "ci/.exclude_nodes"}, "as a full path"),
        ({"exclude": ".exclude_nodes"}, "as a full path"),
        ({"output": "logs/x"}, "full path"),
        ({"token_file": "/t"}, "either token_env or token_file"),
        ({"token_env": "bkua_0123456789abcdef0123456789abcdef01234567"}, "not its value"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(InputError, match=words):
        site(**settings)


def test_the_agent_token_goes_only_where_the_api_is():
    assert site().stacks_url == "https://agent.buildkite.com/v3"
    assert site(api_url="http://ci.example:8/v2").stacks_url == "http://ci.example:8/v3"


def test_an_allowed_tag_may_have_a_hyphen():
    allowed = {"allow_tags": ["slurm_mail-type", "pbs_l_local-disk"]}
    for tag in ("slurm_mail-type", "slurm_mail_type"):
        assert "--mail-type=END" in read(f"{tag}=END", **allowed).scheduler_options
    assert "-l local-disk=1" in read("pbs_l_local-disk=1", "pbs", **allowed).scheduler_options


def test_grid_engine_tags_become_its_options():
    found = read("sge_pe_smp=4 sge_l_h_rt=600 sge_P=x pbs_q=y", "gridengine", allow_tags=["sge_P"])
    assert found.scheduler_options == ("-m n", "-pe smp 4", "-l h_rt=600", "-P x")
    assert found.time is None


def test_lsf_tags_become_its_options():
    found = read("lsf_n=4 lsf_W=1:30 lsf_P=x pbs_q=y", "lsf", allow_tags=["lsf_P"])
    assert found.scheduler_options == ("-n 4", "-W 1:30", "-P x")
    assert (found.time, found.account) == (None, None)
