"""Each command and option of the command line has a counterpart in Python, or a reason for none."""

from typing import get_type_hints

import click
import pytest

from tests.support.site import ROOT
from tracker import InputError, Tracker
from tracker.api.keywords import keywords_of
from tracker.api.options import AdoptOptions, Defaults, Filters, LogOptions, RerunOptions
from tracker.cli.main import tracker as root
from tracker.core.request import AdoptRequest, JobFilter, LogRequest, Request, RerunRequest

METHODS = {
    "submit": "submit submit_many submit_sweep preview wait wait_submitted follow",
    "adopt": "adopt",
    "list": "list",
    "show": "show script",
    "logs": "logs follow list",
    "stats": "stats",
    "usage": "usage usage_totals advice",
    "sql": "sql",
    "wait": "wait list",
    "cancel": "cancel list",
    "hold": "hold list",
    "release": "release list",
    "rerun": "rerun list",
    "replay": "replay list",
    "run": "run_once run_until_idle start_daemon preview_pass",
    "stop": "stop_daemon",
    "status": "status",
    "stuck": "stuck",
    "doctor": "doctor",
    "pause": "pause",
    "resume": "resume",
    "db backup": "backup",
    "db prune": "prune",
}
"""A command that takes filters has `list` too, whose result names the jobs."""
RENAMED = {
    "label": "labels",
    "scheduler_option": "scheduler_options",
    "param": "parameters",
    "params": "grid",
    "source": "jobs",
    "only_stuck": "stuck",
    "chdir": "workdir",
    "wrap": "command",
    "dependency": "after_ok",
}
CHOOSE_THE_METHOD = {
    "submit": {"dry_run", "wait", "wait_like_sbatch", "follow", "confirm", "parsable"},
    "adopt": {"everything"},
    "show": {"script"},
    "logs": {"follow"},
    "usage": {"each_run"},
    "run": {"once", "passes", "until_idle", "detach", "detached", "dry_run"},
    "pause": {"cluster", "source"},
    "resume": {"cluster", "source"},
}
"""In Python these options are a method of their own, or a way to call one."""
ONLY_PRINT = {"form", "quiet", "fold", "columns", "sort", "watch"}


def commands(group=root, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


@pytest.mark.parametrize(("name", "command"), list(commands()))
def test_python_has_the_command_or_the_manual_says_why_not(name, command):
    manual = (ROOT / "docs/python.md").read_text()
    if name not in METHODS:
        assert f"`{name}`" in manual.partition("## What only the command line does")[2]
        return
    methods = METHODS[name].split()
    assert [method for method in methods if f"`{method}" not in manual] == []
    keywords = set().union(*(keywords_of(getattr(Tracker, method)) for method in methods))
    options = {option.name for option in command.params if isinstance(option, click.Option)}
    options -= ONLY_PRINT | CHOOSE_THE_METHOD.get(name, set())
    assert {RENAMED.get(option, option) for option in options} - keywords == set()


@pytest.mark.parametrize(
    ("typed", "checked", "elsewhere"),
    [
        (Defaults, Request, set()),
        (AdoptOptions, AdoptRequest, set()),
        (RerunOptions, RerunRequest, set()),
        (LogOptions, LogRequest, set()),
        (Filters, JobFilter, {"limit"}),
    ],
)
def test_every_option_that_is_accepted_is_typed(typed, checked, elsewhere):
    assert get_type_hints(typed).keys() == checked.model_fields.keys() - elsewhere


def test_the_command_line_has_every_job_option_of_python():
    flags = {RENAMED.get(option.name, option.name) for option in root.commands["submit"].params}
    assert Request.model_fields.keys() - flags == {"script", "args"}


@pytest.mark.parametrize(
    ("method", "keyword", "hint"),
    [
        ("submit", "memroy", "did you mean 'memory'"),
        ("submit", "grid", "call submit_sweep"),
        ("submit_sweep", "gird", "did you mean 'grid'"),
        ("list", "label", "did you mean 'labels'"),
        ("wait", "timout", "did you mean 'timeout'"),
        ("rerun", "dryrun", "did you mean 'dry_run'"),
        ("adopt", "clustr", "did you mean 'cluster'"),
        ("executor", "pyton", "did you mean 'python'"),
        ("executor", "timeout_min", 'write it like time="5m"'),
        ("executor", "slurm_qos", "write it like scheduler_options=.*--qos="),
        ("executor", "timeout", "a job's limit is time"),
        ("executor", "max_workers", "array_limit=4"),
        ("submit", "cpus_per_task", "write it like cpus=4"),
    ],
)
def test_a_misspelt_option_names_the_nearest(method, keyword, hint):
    with pytest.raises(InputError, match=f"unknown option '{keyword}'; {hint}") as raised:
        getattr(Tracker(None), method)(**{keyword: 1})
    assert isinstance(raised.value, TypeError)


def test_errors_name_keywords_and_not_the_options_of_the_command_line(site):
    api, true = site.api, {"command": "true"}
    for call, words in (
        (lambda: api.submit(**true, notify="end"), "notify= needs"),
        (lambda: api.executor(notify="end").submit(abs, 1), "notify= needs"),
        (lambda: api.submit(**true, array="0-1", prepare="true"), "after_ok=; or give it group="),
        (lambda: api.submit(**true, retries=1, retry_memory_factor=2), "factor= needs memory="),
        (lambda: api.submit_sweep(command=["true"], grid={"n": [1, 2]}, output="o"), "output= a"),
    ):
        with pytest.raises(InputError, match=words):
            call()
    with pytest.warns(UserWarning, match="with env= instead"):
        api.preview(command=["true"], grid={"token": ["a"]})
    assert "--notify needs" in site.run("submit", "--notify", "end", "--", "true", status=2).stderr
