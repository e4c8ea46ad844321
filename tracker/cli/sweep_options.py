"""This module has the options of `submit` that make a sweep, its summary, and `--dry-run`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tracker.cli.completion import FILE
from tracker.cli.help_layout import option, together
from tracker.cli.session import count, say

if TYPE_CHECKING:
    from tracker.intake.create import Intake
    from tracker.store.new_jobs import NewJob
    from tracker.store.prepared_jobs import PreparedJobs

_SECTION = "Sweeps and dry runs"
_NAMES_SHOWN = 8
_STDIN = "standard input"
_OPTIONS = (
    option(
        "--each",
        section=_SECTION,
        type=FILE,
        multiple=True,
        help="Submit a job for each row of this table of your own parameters, in CSV or JSON "
        "Lines. Use - for standard input. {NAME} stands for the row's value in arguments, the "
        "name, the output, --env, checks and resources. The job also gets $TRACKER_PARAM_NAME.",
    ),
    option(
        "--param",
        "params",
        section=_SECTION,
        multiple=True,
        metavar="NAME=VALUES",
        help="Submit a job for each of these values, such as lr=0.1,0.01 or seed=1..5. Repeat it, "
        "or add --each, to get every combination.",
    ),
    option(
        "--dry-run",
        section=_SECTION,
        is_flag=True,
        help="Print the jobs and the scheduler's commands. Store and submit nothing.",
    ),
)

sweep_options = together(_OPTIONS)
"""This decorator adds `--each`, `--param` and `--dry-run` to a command."""


class PreparedSweep(NamedTuple):
    job: NewJob
    unused: Sequence[str]
    """No placeholder names these parameters."""


def read_file(source: str) -> tuple[bytes, str]:
    """Return the content of a file, or for `-` of standard input, and its name for messages."""
    from tracker.intake import job_list

    if source == "-":
        return job_list.load(lambda: nullcontext(sys.stdin.buffer), _STDIN), _STDIN
    return job_list.load_path(source)


def prepare(
    intake: Intake,
    what: Mapping[str, Any],
    options: Mapping[str, Any],
    each: Sequence[str],
    params: Sequence[str],
) -> PreparedSweep:
    """Return the jobs of a sweep. `what` has its command, or its script and arguments."""
    from tracker.intake import job_list, parameter_table, sweep_templates
    from tracker.intake.sweep import Sweep

    if each[1:]:
        raise click.UsageError("Give --each once. To combine its rows with more, use --param.")
    table, options = parameter_table.ONE_EMPTY_ROW, job_list.merge(what, options)
    if each:
        table = parameter_table.read(*read_file(each[0]), sweep_templates.placeholders_in(options))
    sweep = Sweep(intake, options, parameter_table.with_grid(table, params))
    prepared = PreparedSweep(sweep.prepare(), sweep.unused)
    for warning in sweep.warnings:
        say(f"Warning: {warning}")
    for note in sweep.notes:
        say(f"Note: {note}")
    return prepared


def summarize(sweep: PreparedSweep, ids: Sequence[int] = (), *, is_waiting: bool = False) -> None:
    """Say on stderr what a sweep is made of. A dry run has no ids."""
    from tracker.core.parameters import variable_of

    rows = sweep.job.rows
    names = list(rows[0].parameters)
    sizes = [
        f"{name} ({count(len({row.parameters[name] for row in rows}), 'value')})"
        for name in names[:_NAMES_SHOWN]
    ]
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    what = f"{count(len(rows), 'job')} on {sweep.job.cluster}, over {', '.join(sizes)}{more}"
    say(f"Sweep {ids[0]}: {what}." if ids else f"The sweep has {what}.")
    if unused := sweep.unused[:_NAMES_SHOWN]:
        variables = ", ".join(f"${variable_of(name)}" for name in unused)
        say(f"No placeholder names {', '.join(unused)}; the jobs can read {variables}.")
    if ids and not is_waiting:
        say(f"To wait for all of it: tracker wait --sweep {ids[0]}")


def print_dry_run(intake: Intake, jobs: PreparedJobs, sweep: PreparedSweep | None) -> None:
    """Print a line for each job, and then each command that would submit some of them."""
    from tracker.cli.output import one_line
    from tracker.operations import preview

    commands = 0
    for line, is_command in preview.lines(intake, jobs):
        print(one_line(line))
        commands += is_command
    sys.stdout.flush()
    if sweep:
        summarize(sweep)
    total = count(jobs.size.jobs, "job")
    how = f", in {count(commands, 'submission')}" if commands else ""
    say(f"This was a dry run of {total}{how}. Nothing was stored or submitted.")
