"""How `#BSUB` lines, scheduler options and the tracker's own options become bsub's."""

import shlex

import pytest

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.jobfiles.scripts import Script
from tracker.schedulers.job_options import Size
from tracker.schedulers.lsf import resources, syntax
from tracker.schedulers.lsf.adapter import Lsf
from tracker.schedulers.lsf.settings import LsfSettings


@pytest.fixture
def interpret(tmp_path):
    cluster = Lsf("hpc", LsfSettings(scheduler="lsf"), tmp_path, {})

    def interpret(text, **options):
        return cluster.interpret(Request(script="job.sh", **options), Script("job.sh", text), {})

    return interpret


def sized(given, site=None, **size):
    size = Size(**dict.fromkeys(Size._fields) | size)
    settings = LsfSettings(scheduler="lsf", **site or {})
    return " ".join(
        syntax.words(resources.with_size(syntax.parse(shlex.split(given)), size, settings))
    )


def test_lines_count_anywhere_and_the_command_line_overrides_them(interpret):
    text = "#BSUB -q a -r -R 'select[x] ' # why\r\n##BSUB -x\necho\n#BSUB -J \"a b[1-9:2]%2\" -H\n"
    text += "#BSUB -R V100 -oo ./%J.%I.%x -env 'all, A=1, B=\"2,3\"'\n"
    native = interpret(text, scheduler_options=["-q b", "-rn"])
    assert " ".join(native.options) == "-R select[x]  -R V100 -oo ./%J.%I.%x -q b -rn"
    assert (native.name, native.array, native.hold) == ("a b", "1-9:2%2", True)
    assert (native.output, native.env) == ("./%A.%a.%%x", {"A": "1", "B": "2,3"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-K", "submit --wait"),
        ("-Is", "no terminal"),
        ("-pack jobs", "could start the job"),
        ("-q", "lacks a value"),
        ("-n4 -x", "write a space"),
        ("-q a b", "'b' is not an option"),
        ("-J 'a", "not closed"),
        ("-J a[x]", "takes a name such as"),
        ("-cwd /scratch/%J", "cannot have %J"),
        ("-env none", "--export none"),
    ],
)
def test_what_cannot_be_honoured_is_refused(interpret, line, message):
    with pytest.raises(InputError, match=message):
        interpret(f"#BSUB {line}\n")


@pytest.mark.parametrize(
    ("given", "size", "flags"),
    [
        ("", {"cpus": 4, "time_seconds": 61}, "-n 4 -R span[hosts=1] -W 2"),
        ("-W 5", {"time_seconds": 0}, ""),
        ("", {"cpus": 2, "ntasks": 3}, "-n 6 -R span[block=2]"),
        ("-n 8 -R 'a span[hosts=1]'", {"nodes": 2}, "-n 8 -R a -R span[ptile=4]"),
        ("-M 9 -R rusage[mem=9:tmp=5]", {"memory_mb": 64}, "-M 64MB -R rusage[mem=64MB,tmp=5]"),
        ("-R rusage[mem=9:duration=5]", {"memory_mb": 64}, "-R rusage[mem=64MB] -M 64MB"),
        ("-gpu num=1:mps=yes", {"gpus": "a100:2"}, "-gpu num=2:gmodel=a100:mps=yes"),
        ("", {"gpus": "4", "nodes": 2}, "-n 2 -R span[ptile=1] -gpu num=2"),
    ],
)
def test_a_size_is_merged_with_the_jobs_own_options(given, size, flags):
    assert sized(given, **size) == flags


def test_memory_is_divided_among_a_nodes_slots_where_the_site_multiplies_it():
    flags = sized("", {"memory_per_slot": True}, ntasks=8, nodes=2, memory_mb=4096)
    assert flags.endswith("-R rusage[mem=1024MB] -M 4096MB")
    assert sized("-n 4", {"memory_limit_per_slot": True}, memory_mb=4096).endswith("-M 1024MB")


@pytest.mark.parametrize(
    ("given", "size"),
    [("", {"ntasks": 5, "nodes": 4}), ("", {"gpus": "3", "nodes": 2}), ("-R 1*{a}", {"cpus": 2})],
)
def test_a_size_that_lsf_cannot_express_is_refused(given, size):
    with pytest.raises(InputError, match="cannot"):
        sized(given, **size)
