"""What the adapter makes of options and sizes, and how it tells the three `qsub`s apart."""

import os
import re

import pytest

from tracker.core.errors import InputError
from tracker.core.request import Request
from tracker.jobfiles.scripts import Script
from tracker.schedulers.cobalt.adapter import Cobalt
from tracker.schedulers.gridengine import resources, syntax
from tracker.schedulers.gridengine.adapter import GridEngine
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.schedulers.pbs.adapter import Pbs

VERSIONS = {
    Pbs: "pbs_version = 23.06.06",
    Cobalt: "qsub.py $Revision: 559 $, Cobalt $Version$",
    GridEngine: 'qsub: invalid option argument "--version"',
}


@pytest.fixture
def read(tmp_path):
    settings = GridEngineSettings(scheduler="gridengine")
    cluster = GridEngine("hpc", settings, tmp_path, {"SGE_ROOT": str(tmp_path)})

    def read(text, **options):
        return cluster.interpret(Request(script="a", **options), Script("a", text), {})

    return read


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("-now y", "cannot start at once"),
        ("-sync yes", "--wait"),
        ("-w v", "submits no job"),
        ("-N a b", "'b' is not an option"),
        ("-pe smp", "lacks a value"),
        ("-N 'a", "quotation"),
        ("-j maybe", "takes y or n"),
        ("-t 1,3", "one range"),
        ("-tc 3", "needs -t"),
        ("-o node1:out", "one path for all hosts"),
        ("-v 1=2", "not the name of a variable"),
        ("-@ missing", "cannot read the file"),
    ],
)
def test_refusals(read, line, words):
    with pytest.raises(InputError, match=re.escape(words)):
        read(f"#$ {line}\n")


def test_options_of_other_grid_engines_are_passed_on_and_later_ones_win(read):
    text = "#$ -jc big -adds l_hard a 1 -p -5 -q a -soft -l x=1\n#$ -l y=2 -P a\n"
    found = read(text, scheduler_options=["-q b", "-P", "b"]).options
    assert " ".join(found) == "-jc big -adds l_hard a 1 -p -5 -soft -l x=1 -hard -l y=2 -q b -P b"


def test_a_soft_queue_does_not_displace_a_hard_one(read):
    found = read("#$ -q a -soft -q b\n", scheduler_options=["-soft -q c"]).options
    assert " ".join(found) == "-q a -soft -q c -hard"


@pytest.mark.parametrize(
    ("text", "interpreter"),
    [
        ("#!/usr/bin/env python\n#$ -S /bin/bash", None),
        ("#!/usr/bin/env bash\n#$ -S /bin/csh", ("/bin/csh",)),
        ("#$ -S /usr/bin/perl", ("/usr/bin/perl",)),
        ("echo", None),
    ],
)
def test_what_runs_the_script(read, text, interpreter):
    assert read(text).interpreter == interpreter


@pytest.mark.parametrize(
    ("given", "size", "expected"),
    [
        ("", (1, None, 1, "0", 100), "-l h_vmem=100M"),
        ("", (2, 4, None, "a100:2", 800), "-pe mpi 8 -l h_vmem=100M,gpu=2,type=a100"),
        ("", (2, 4, 1, None, None), "-pe smp 8"),
        ("-pe own 4-8", (None, None, None, None, 1001), "-pe own 4-8 -l h_vmem=251M"),
        ("-pe own 4", (1, None, None, None, None), "-pe own 1"),
        ("-l h_rt=9,a,gpu=1 -l gpu=2", (None, None, None, "0", None, 0), "-l a"),
        ("-l h_rt=9,gpu=1", (None,) * 5, "-l h_rt=9,gpu=1"),
    ],
)
def test_sizes(given, size, expected):
    site = GridEngineSettings(
        scheduler="gridengine", mpi_environment="mpi", gpu_type_resource="type"
    )
    found = resources.with_size(syntax.parse(given.split()), resources.Size(*size), site)
    assert " ".join(found.words) == expected


@pytest.mark.parametrize("size", [{"nodes": 2}, {"gpus": "a100:1"}])
def test_a_size_that_cannot_be_asked_for_is_refused(read, size):
    with pytest.raises(InputError):
        read("true", **size)


@pytest.mark.parametrize("adapter", VERSIONS)
@pytest.mark.parametrize("owner", [*VERSIONS, None])
def test_only_another_schedulers_qsub_is_refused(tmp_path, adapter, owner):
    names = adapter.Settings(scheduler="x").commands.model_dump()
    answer = ["sh", "-c", 'echo "$0"', VERSIONS.get(owner, "This is our site's own qsub")]
    settings = adapter.Settings(scheduler="x", commands=dict.fromkeys(names, answer))
    cluster = adapter("hpc", settings, tmp_path, os.environ)
    if owner in (adapter, None):
        cluster.check_installed()
        assert (adapter.title in cluster.describe_commands()) == bool(owner)
        return
    with pytest.raises(InputError, match=f"its qsub is {owner.title}'s"):
        cluster.check_installed()
    result = cluster.run_submit_command(["touch", "ran"], None, env={}, cwd=str(tmp_path))
    assert f"its qsub is {owner.title}'s" in result.message
    assert not (tmp_path / "ran").exists()
