"""This module has condor_submit list the jobs of a description, in a dry run.

The tracker counts a plain `queue N` itself. For anything else, only condor_submit knows which jobs
there are, and how it numbers them.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tracker.core.errors import InputError
from tracker.schedulers.htcondor.syntax import Queue
from tracker.system.shell import Result

_MARK = re.compile(r'^TrackerMark ?= ?"(\d+) (\d+) (\d+)"$', re.MULTILINE)
_WITHOUT_FILES = (
    *("initialdir = /", "transfer_executable = false", "transfer_input_files ="),
    *("x509userproxy =", "use_x509userproxy = false", "hold = false"),
    *("max_materialize =", "max_idle =", "materialize_max_idle ="),
)
"""These commands let a dry run succeed before a dependency or a hook has made the job's files."""


class QueuedJob(NamedTuple):
    """A `QueuedJob` is one of the jobs that a description queues. Each number counts from 0."""

    statement: int
    row: int
    """This is the number of the job's item, among those of its `queue` statement."""
    step: int
    """This is the number of the job, among those for its item."""
    process: int


def marked(statements: Sequence[str], options: Sequence[str]) -> str:
    """Return the description for the dry run, in which an attribute says where each job is from.

    Raise `InputError` for a statement whose items could change before its jobs are submitted.
    """
    lines: list[str] = []
    number = 0
    for statement in statements:
        if queue := Queue.parse(statement):
            if queue.reads_files:
                raise InputError(
                    f"the tracker cannot count the jobs of `queue {queue.arguments[:60]}`, since "
                    "the files may change before they are submitted. List the items in the "
                    "statement, or use --from with a row for each job and NAME=VALUE in its args"
                )
            mark = f'My.TrackerMark = "{number} $(ItemIndex) $(Process)"'
            lines += [*options, *_WITHOUT_FILES, mark]
            number += 1
        lines.append(statement)
    return "\n".join([*lines, ""])


def parse(result: Result) -> list[QueuedJob]:
    """Return the jobs in the output of the dry run, or raise `InputError` if it failed."""
    if result.status:
        raise InputError(f"condor_submit refuses the description: {result.complaint}")
    jobs: list[QueuedJob] = []
    for statement, row, process in (map(int, mark) for mark in _MARK.findall(result.stdout)):
        step = jobs[-1].step + 1 if jobs and jobs[-1][:2] == (statement, row) else 0
        jobs.append(QueuedJob(statement, row, step, process))
    if len(jobs) != len(re.findall(r"^ProcId ?=", result.stdout, re.MULTILINE)):
        raise InputError("the tracker cannot tell the description's jobs apart; rename ItemIndex")
    return jobs
