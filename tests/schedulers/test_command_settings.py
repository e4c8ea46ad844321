"""Clusters and the command reporter check an argument list with one type."""

import pytest

from tracker.core.errors import InputError
from tracker.core.validation import validate
from tracker.reporters.command import CommandSettings
from tracker.schedulers.slurm.settings import Commands


def for_a_cluster(value):
    return validate(Commands, {"sacct": value}, noun="setting").sacct


def for_a_reporter(value):
    return validate(CommandSettings, {"kind": "command", "command": value}, noun="setting").command


@pytest.mark.parametrize("read", [for_a_cluster, for_a_reporter])
@pytest.mark.parametrize("program", ["sacct", "/opt/my bin/sacct", "~/sacct", "~ada/sacct"])
def test_a_program_is_a_name_or_a_full_path(read, program):
    assert read([program, "a/b", ""]) == (program, "a/b", "")


@pytest.mark.parametrize("read", [for_a_cluster, for_a_reporter])
@pytest.mark.parametrize(
    ("value", "words"),
    [(["bin/x"], "give 'bin/x' as a full path"), (["x", "\0"], "NUL"), ([], "must not be empty")],
)
def test_a_list_that_cannot_be_run_is_refused(read, value, words):
    with pytest.raises(InputError, match=words):
        read(value)


@pytest.mark.parametrize("program", ["/opt/my bin/sacct", ""])
def test_a_cluster_takes_a_string_and_may_blank_a_command_that_it_never_runs(program):
    assert for_a_cluster(program) == (program,)


def test_a_reporter_must_name_its_program():
    with pytest.raises(InputError, match="command: must start with a program"):
        for_a_reporter(["", "a"])
