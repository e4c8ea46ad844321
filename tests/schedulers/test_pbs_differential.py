"""Each script runs through plain qsub and through the tracker, and must see and leave the same.

The fake PBS starts a job as OpenPBS's source does. The only differences allowed are those that
docs/pbs.md lists.
"""

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from tests.support.backends.pbs import Pbs
from tests.support.site import ROOT, Site, eventually

pytestmark = pytest.mark.xdist_group("pbs differential")

PROBE = """
env | grep -v '^BASH_FUNC' | grep '^[A-Za-z_0-9]*='
echo "directory=$(pwd -P)"; echo "umask=$(umask)"; echo "stdin=$(cat)"
echo "groups=$(id -G)"; echo "descriptors=$(ls /proc/self/fd | xargs)"
echo "signals=$(grep -E '^Sig(Blk|Ign)' /proc/self/status | xargs)"
echo "errors=here" >&2
"""
SUBMITTER = {"OMP_NUM_THREADS": "77", "NCPUS": "77", "ENVIRONMENT": "login", "MINE": "a b"}
SUBMITTER |= {"HOME": "/elsewhere", "USER": "x", "LOGNAME": "x", "SHELL": "/bin/zsh", "TZ": "EST5"}


class Case(NamedTuple):
    header: str
    differences: tuple = ()
    """The job may differ in these respects, in addition to `ALWAYS`."""
    ending: str = ""
    options: tuple = ()
    variables: tuple = ()


# With these directives, qsub does what the tracker does by default.
LIKE = "#PBS -V -W umask=027 -W sandbox=HOME\n#PBS "
ALWAYS = {"TRACKER_JOB_ID", "TRACKER_TOKEN"}
TASK = ("TRACKER_ARRAY_INDEX", "SLURM_ARRAY_*")
CASES = {
    "defaults": Case("", ("directory", "PWD", "umask", "mode", "variables")),
    "export": Case(LIKE),
    "threads": Case(LIKE + "-l select=1:ncpus=8:ompthreads=4"),
    "ncpus": Case(LIKE + "-l ncpus=6,mem=1gb"),
    "v": Case(LIKE + "-v A=1,MINE,OMP_NUM_THREADS=3,HOME=/x"),
    "names": Case(LIKE + "-N sim -A climate -q debug"),
    "routed": Case(LIKE + "-q route"),
    "umask": Case("#PBS -V -W umask=33 -W sandbox=HOME"),
    "private": Case("#PBS -V -W umask=77 -W sandbox=PRIVATE"),
    "staging": Case("#PBS -V -W umask=77 -W stagein=a@login1:/dev/null"),
    "oe": Case(LIKE + "-j oe -e unused"),
    "eo": Case(LIKE + "-j eo"),
    "files": Case(LIKE + "-o out -e logs/err"),
    "output": Case(LIKE + "-o 100%j"),
    "directories": Case(LIKE + "-o logs/ -e logs"),
    "host": Case(LIKE + "-o login1:host.out", variables=(("HOME", "{home}"),)),
    "kept": Case(LIKE + "-k oe -o unused", variables=(("HOME", "{home}"),)),
    "direct": Case(LIKE + "-k oed -o out"),
    "shell": Case(LIKE + "-S /bin/bash"),
    "prefix": Case(f"{LIKE}-N no\n{LIKE}-N yes".replace("#PBS", "#X", 2), options=("-C", "#X")),
    "dprefix": Case(
        f"{LIKE.replace('#PBS', '#X')}-N yes\n#PBS -h", variables=(("PBS_DPREFIX", "#X"),)
    ),
    "step": Case(LIKE + "-J 2-7:4 -o out.^array_index^ -j oe", TASK),
    "array": Case(LIKE + "-J 0-1", TASK),
    "exit": Case(LIKE, ending="exit 3"),
    "killed": Case(LIKE + "-j oe -o /dev/null", ending="kill -TERM $$"),
}


def observe(name, side, home, statuses):
    """Return what a case's jobs printed and left, without what differs between any two jobs."""

    def plain(text):
        text = re.sub(r"\d+(\[\d*\])?\.pbs01[\w.]*\.org", r"ID\1", text.replace(str(side), "SIDE"))
        return re.sub(r"(?<=\.[oe])\d+", "ID", text)

    facts = {("", "status"): sorted(statuses)}
    files = [file for file in (side / name).rglob("*") if file.is_file() and file.name != name]
    for file in [*files, *home.glob(f"{name}.*")]:
        label = plain(str(file))
        facts[label, "mode"] = stat.S_IMODE(file.stat().st_mode)
        facts[label, "exists"] = True
        for key, _, value in (line.partition("=") for line in file.read_text().splitlines()):
            facts[label, key] = plain(value)
    return facts


def run_side(request, side, submit):
    """Submit every case to a server of its own, and return the observations by case."""
    (home := side / "home").mkdir()
    pbs = Pbs(request, side)
    pbs.configure(home=str(home))
    with Site(side) as site, pytest.MonkeyPatch.context() as patch:
        settings = {"poll_interval": "0.5s", "default_output": "scheduler"}
        site.configure(hpc=pbs.settings | settings | {"commands": pbs.commands})
        for name, case in CASES.items():
            (side / name / "logs").mkdir(parents=True)
            (side / name / name).write_text(f"#!/bin/bash\n{case.header}\n{PROBE}{case.ending}\n")
            patch.chdir(side / name)
            variables = SUBMITTER | {k: v.format(home=home) for k, v in case.variables}
            common = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "PWD": str(side / name)}
            submit(site, pbs, name, case, common | variables)
        try:
            if not pbs["jobs"]:
                site.api.wait(site.api.list(), timeout="2m")
            eventually(lambda: not pbs.live_ids())
        finally:
            pbs.close()
    statuses = {name: [] for name in CASES}
    for job in (job for native_id, job in pbs["jobs"].items() if "[]" not in native_id):
        statuses[Path(job["Variable_List"]["PBS_O_WORKDIR"]).name].append(job["Exit_status"])
    return {name: observe(name, side, home, statuses[name]) for name in CASES}


def with_qsub(_, pbs, name, case, variables):
    pbs.run("qsub", *case.options, name, env=variables)


def with_tracker(site, _, name, case, variables):
    api = site.api
    with mock.patch.dict(os.environ, variables, clear=True):
        api.submit(script=name, scheduler_options=case.options)


@pytest.fixture(scope="module")
def seen(request, tmp_path_factory):
    before = os.umask(0o022)
    try:
        sides = {"plain": with_qsub, "tracked": with_tracker}
        return [run_side(request, tmp_path_factory.mktemp(k), how) for k, how in sides.items()]
    finally:
        os.umask(before)


def differences(seen, name):
    plain, tracked = (side[name] for side in seen)
    found = {}
    for fact in plain.keys() | tracked.keys():
        if plain.get(fact) != tracked.get(fact):
            key = re.sub(r"(?<=SLURM_ARRAY_).*", "*", fact[1])
            is_exported = name == "defaults" and key in ("MINE", "TZ", "LANG", "PATH")
            found["variables" if is_exported else key] = (
                fact[0],
                plain.get(fact),
                tracked.get(fact),
            )
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_script_behaves_as_under_qsub(seen, name):
    allowed = {*ALWAYS, *CASES[name].differences}
    assert {k: v for k, v in differences(seen, name).items() if k not in allowed} == {}
    assert name == "killed" or any(key == "PBS_JOBID" for _, key in seen[0][name])


def test_the_manual_lists_exactly_the_differences_that_occur(seen):
    section = (ROOT / "docs/pbs.md").read_text().split("## Differences from qsub")[1].split("##")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    occurring = {key for name in CASES for key in differences(seen, name)}
    assert set(re.findall(r"`(.*?)`", cells)) == occurring
