"""Each script runs through plain qsub and through the tracker, on the real Grid Engine.

Both must see and leave the same. The only differences allowed are those in docs/gridengine.md.
"""

import os
import re
import stat
import subprocess
from typing import NamedTuple
from unittest import mock

import pytest

from tests.support.manual import page
from tests.support.site import Site, eventually

pytestmark = pytest.mark.xdist_group("gridengine")

PROBE = """
env | grep '^[A-Za-z_0-9]*='
echo "directory=$(pwd -P)"; echo "umask=$(umask)"; echo "stdin=$(cat)"; echo "arguments=$#:$*"
echo "shell=$(readlink /proc/$$/exe)"; echo "descriptors=$(ls /proc/self/fd | xargs)"
echo "signals=$(grep -E '^Sig(Blk|Ign)' /proc/self/status | xargs)"
echo "limits=$(ulimit -v) $(ulimit -t) $(ulimit -n)"; echo "errors=here" >&2
"""
SUBMITTER = {"MINE": "a b", "NSLOTS": "77", "JOB_NAME": "outer", "SGE_TASK_ID": "77", "TZ": "EST5"}
SUBMITTER |= {"HOME": "/root", "LOGNAME": "root", "SHELL": "/bin/zsh", "TERM": "vt100"}
USUAL = "#$ -V -cwd\n#$ "


class Case(NamedTuple):
    header: str
    differences: tuple = ()
    """The job differs in these respects, in addition to `ALWAYS`."""
    ending: str = ""
    options: tuple = ()
    arguments: tuple = ()
    files: tuple = ()
    """These names and contents are in the directory beforehand."""


ALWAYS = {"TRACKER_JOB_ID", "JOB_SCRIPT", "PATH", "SHLVL", "_"}
TASK = ("TRACKER_ARRAY_INDEX", "SLURM_ARRAY_*")
WARNED = "trap 'echo warned=USR2; exit 0' USR2; touch ready; sleep 600 & wait"
CASES = {
    "home": Case("#$ -V -j y -o {here}/out"),
    "unexported": Case("#$ -cwd", ("variables",)),
    "plain": Case(USUAL, arguments=("a b", "$HOME", "-N")),
    "interpreter": Case(f"#!/bin/bash\n{USUAL}", ("shell",)),
    "bash": Case(f"#!/bin/sh\n{USUAL}-S /bin/bash"),
    "late": Case(USUAL + "-N early # -A no\n #$ -P no", ending="#$-N late -A climate"),
    "v": Case(USUAL + '-v A="x y",MINE,B=a#b\n#$ -v C=1 -v C=2', options=("-v", "A=z")),
    "wd": Case("#$ -V -wd {here}/logs"),
    "joined": Case(USUAL + "-j yes -e unused"),
    "appended": Case(USUAL + "-o out -e logs/err", files=(("out", "before=kept\n"),)),
    "directories": Case(USUAL + "-o logs/ -e logs"),
    "fields": Case(USUAL + '-N sim -e :100%j -o "$JOB_NAME-$USER $TASK_ID.o$JOB_ID"'),
    "input": Case(USUAL + "-i in", files=(("in", "text"),)),
    "resources": Case(
        USUAL + "-pe smp 2 -l h_vmem=1G,h_cpu=60 -soft -q all.q", (), "", ("-l", "h_cpu=90")
    ),
    "defaults": Case("#$ -V", files=((".sge_request", "-cwd -j y # both\n-N usual -v D=1 -A x"),)),
    "cleared": Case("#$ -clear -V -cwd", files=((".sge_request", "-t 1-2 -A x -v D=1"),)),
    "file": Case(USUAL, options=("-@", "more"), files=(("more", "-N filed\n-A x"),)),
    "prefix": Case("#X -V -cwd -N yes\n#$ -h", options=("-C", "#X")),
    "array": Case(USUAL + "-t 1-2 -tc 1", TASK),
    "step": Case(USUAL + "-t 2-7:4 -j y -o out.$TASK_ID", TASK),
    "exit": Case(USUAL, ending="exit 3"),
    "killed": Case(USUAL + "-j y", ending="kill -TERM $$"),
    "warned": Case(USUAL + "-notify -j y", ending=WARNED),
    "waiting": Case(USUAL + "-hold_jid warned", ending="cat ../warned/warned.o* | grep warned="),
}


def submit_all(side, environment, submit):
    for name, case in CASES.items():
        (here := side / name).joinpath("logs").mkdir(parents=True)
        (here / name).write_text(f"{case.header.format(here=here)}\n{PROBE}{case.ending}\n")
        for file, content in case.files:
            (here / file).write_text(content)
        variables = SUBMITTER | environment | {"PWD": str(here)}
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(here)
            yield name, submit(name, case, variables)


def observe(sandbox, here, number):
    """Return what a case's jobs printed and left, without what differs between any two jobs."""

    def plain(text):
        text = text.replace(str(here.parent), "SIDE").replace("//", "/")
        return re.sub(rf"(?:(?<=\.[oe])|(?<=/)|^){number}\b", "ID", text)

    accounts = sandbox.run("qacct", "-j", number)
    ends = re.findall(r"^(?:failed|exit_status|category|slots|jobname) .*", accounts, re.MULTILINE)
    facts = {("", "accounting"): sorted(ends)}
    for file in (it for it in here.rglob("*") if it.is_file() and it.name != here.name):
        label = plain(str(file))
        facts[label, "mode"] = stat.S_IMODE(file.stat().st_mode)
        for key, _, value in (line.partition("=") for line in file.read_text().splitlines()):
            facts[label, key] = value if key != "JOB_ID" and "/" not in value else plain(value)
    return facts


@pytest.fixture(scope="module")
def seen(gridengine_sandbox, tmp_path_factory):
    sandbox, before = gridengine_sandbox, os.umask(0o022)
    plain, tracked = tmp_path_factory.mktemp("plain"), tmp_path_factory.mktemp("tracked")

    def with_qsub(name, case, variables):
        command = ["qsub", "-terse", *case.options, name, *case.arguments]
        return re.findall(r"(?m)^\d+", subprocess.check_output(command, env=variables, text=True))[
            0
        ]

    def with_tracker(name, case, variables):
        with mock.patch.dict(os.environ, variables, clear=True):
            return site.api.submit(name, args=case.arguments, scheduler_options=case.options)

    with Site(tracked) as site, mock.patch.dict(os.environ, sandbox.environment):
        settings = {"poll_interval": "1s", "default_output": "scheduler"}
        site.configure(hpc={"scheduler": "gridengine", **settings})
        assert site.api.list() == []
        try:
            numbers = dict(submit_all(plain, sandbox.environment, with_qsub))
            jobs = dict(submit_all(tracked, sandbox.environment, with_tracker))
            site.drive(jobs["waiting"], "submitted")
            eventually(lambda: all((side / "warned/ready").exists() for side in (plain, tracked)))
            sandbox.run("qdel", "warned")
            site.api.wait(site.api.list(), timeout="2m")
            eventually(lambda: not sandbox.run("qstat"))
        finally:
            os.umask(before)
        jobs = {name: site.api.get(job) for name, job in jobs.items()}
    return {
        name: (
            observe(sandbox, plain / name, numbers[name]),
            observe(sandbox, tracked / name, jobs[name].native_id.partition("_")[0]),
            jobs[name],
        )
        for name in CASES
    }


@pytest.mark.parametrize("name", CASES)
def test_a_script_sees_and_leaves_the_same(seen, name):
    plain, tracked, _ = seen[name]
    assert any(key == "directory" for _, key in plain)
    found = {}
    for fact in plain.keys() | tracked.keys():
        if plain.get(fact) != tracked.get(fact):
            key = re.sub(r"(?<=SLURM_ARRAY_).*", "*", fact[1])
            is_exported = name == "unexported" and key in SUBMITTER
            found["variables" if is_exported else key] = fact[0], plain.get(fact), tracked.get(fact)
    allowed = ALWAYS | {*CASES[name].differences}
    surprises = {key: values for key, values in found.items() if key not in allowed}
    assert not surprises, str(surprises)
    assert set(CASES[name].differences) <= found.keys()


def test_each_job_ends_as_its_script_did(seen):
    ends = {name: (job.state, job.reason, job.exit_code) for name, (*_, job) in seen.items()}
    assert {name: end for name, end in ends.items() if end[0] != "finished"} == {
        "exit": ("failed", "exit_code", 3),
        "killed": ("failed", "signal", 143),
        "warned": ("cancelled", "scheduler", None),
    }


def test_the_manual_lists_exactly_the_allowed_differences():
    table = (
        page("docs/gridengine.md").partition("## Differences from qsub")[2].partition("\n## ")[0]
    )
    cells = re.findall(r"^\| ([^|]*) \|", table, re.MULTILINE)
    listed = {name for cell in cells for name in re.findall(r"`([^`]+)`", cell)}
    assert listed == ALWAYS.union(*(case.differences for case in CASES.values()))
