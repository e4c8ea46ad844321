"""This module has the options of `submit` that make a sweep, its summary, and `--dry-run`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tracker.cli.completion import FILE
from tracker.cli.help_layout import option, together
from tracker.cli.session import count, say
from tracker.core.errors import InputError

if TYPE_CHECKING:
    from tracker.context import Context
    from tracker.core.spec import Spec
    from tracker.intake.create import Intake
    from tracker.store.new_jobs import NewJob

_SECTION = "Sweeps and dry runs"
_NAMES_SHOWN = 8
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

    name = "standard input" if source == "-" else source
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as file:
            return job_list.load(file, name), name
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def prepare(
    intake: Intake,
    what: Mapping[str, Any],
    options: Mapping[str, Any],
    each: Sequence[str],
    params: Sequence[str],
) -> PreparedSweep:
    """Return the jobs of a sweep. `what` has its command, or its script and arguments."""
    from tracker.core.command_line import suggests_a_secret
    from tracker.intake import job_list, parameter_table, sweep_templates
    from tracker.intake.sweep import Sweep

    if each[1:]:
        raise click.UsageError("Give --each once. To combine its rows with more, use --param.")
    table, options = parameter_table.ONE_EMPTY_ROW, job_list.merge(what, options)
    if each:
        table = parameter_table.read(*read_file(each[0]), sweep_templates.placeholders_in(options))
    sweep = Sweep(intake, options, parameter_table.with_grid(table, params))
    prepared = PreparedSweep(sweep.prepare(), sweep.unused)
    for name in sweep.in_directives[:_NAMES_SHOWN]:
        say(f"Warning: {{{name}}} is not filled in within a directive; give that as an option.")
    for name in [*filter(suggests_a_secret, prepared.job.rows[0].parameters)][:_NAMES_SHOWN]:
        say(f"Note: lists and reports show the values of {name}. Give a secret with --env instead.")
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


def note_partial_wait(context: Context, jobs: Sequence[NewJob]) -> None:
    """Warn if the jobs wait for nothing but the first job of a sweep, whose id is the sweep's."""
    from tracker.store import jobs as stored_jobs

    if len(after := list(jobs[0].after)) != 1:
        return
    with context.database.read() as connection:
        ((id_, spec),) = stored_jobs.get_specs(connection, after).items()
        is_first = stored_jobs.get(connection, id_).array_index == 0
    if is_first and spec.sweep_name and spec.array_shape[0] > 1:
        say(f"Note: job {id_} is only the first of its sweep. To wait for all, write sweep:{id_}.")


def print_dry_run(intake: Intake, jobs: Sequence[NewJob], sweep: PreparedSweep | None) -> None:
    """Print a line for each job, and then each command that would submit some of them."""
    from tracker.cli.output import one_line
    from tracker.operations import preview

    for job in jobs:
        for line in _describe(job):
            print(one_line(line))
    commands = 0
    for command in (command for job in jobs for command in preview.commands(intake, job)):
        print(f"$ {one_line(shlex.join(command))}")
        commands += 1
    sys.stdout.flush()
    if sweep:
        summarize(sweep)
    total = count(sum(len(job.indices) for job in jobs), "job")
    how = f", in {count(commands, 'submission')}" if commands else ""
    say(f"This was a dry run of {total}{how}. Nothing was stored or submitted.")


def _describe(job: NewJob) -> Iterator[str]:
    """Yield each job's name and command, with its resources, files and checks in a comment."""
    from tracker.core.spec import Spec

    for position, index in enumerate(job.indices):
        row = job.rows[position] if job.rows else None
        spec = Spec.from_json(row.spec) if row else job.spec
        facts = {
            **(row.parameters if row else {}),
            **{f"--{name}": str(value) for name, value in _options_of(spec) if value},
        }
        words = [f"{name}={shlex.quote(value)}" for name, value in facts.items()]
        words += (f"--require-line={shlex.quote(regex)}" for regex in spec.require_line)
        words += (f"--require-file={shlex.quote(glob)}" for glob in spec.require_file)
        comment = " ".join((*words, *spec.scheduler_options))
        name = spec.name if index is None else f"{spec.name}[{index}]"
        yield f"{name}: {shlex.join(spec.command_as_typed)}{comment and f'  # {comment}'}"


def _options_of(spec: Spec) -> Iterator[tuple[str, object]]:
    for name in ("partition", "account", "nodes", "ntasks", "cpus", "gpus", "output", "error"):
        yield name, getattr(spec, name)
    yield "memory", spec.memory_mb and f"{spec.memory_mb}M"
    yield "time", spec.time_seconds and f"{spec.time_seconds}s"
