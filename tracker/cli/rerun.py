"""This module defines the `rerun` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tracker.cli import job_selection, sbatch_spellings
from tracker.cli.completion import FILE
from tracker.cli.help_layout import Command, option
from tracker.cli.resource_options import resource_options
from tracker.cli.session import Session, count, deferring_signals, pass_session, say
from tracker.core.arrays import as_ranges
from tracker.core.errors import TrackerError
from tracker.core.states import END_STATES, State

if TYPE_CHECKING:
    from tracker.operations.rerun import Rerun

_RESOURCES = ("partition", "account", "nodes", "ntasks", "cpus", "gpus", "memory", "time")
_NOT_RESOURCES = (
    *("--array", "--chdir", "--clusters", "--dependency", "--error", "--export", "--export-file"),
    *("--hold", "--job-name", "--output", "--parsable", "--quiet", "--wait", "--wrap"),
)
"""These options of sbatch say what a job is, or how to submit it, and not what it needs."""
_MAX_RANGES = 10

_what_runs = partial(option, section="Script and environment")


class _TakingSbatchOptions(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, and add `slurm_flags`, the options that only sbatch knows."""
        args, slurm_flags = sbatch_spellings.rewrite_for(ctx, args)
        rest = super().parse_args(ctx, args)
        ctx.params["slurm_flags"] = slurm_flags
        return rest


@click.command(
    cls=_TakingSbatchOptions,
    examples={
        "Run job 2 again, after a fix to its script": "tracker rerun 2",
        "Run a sweep's failures again, with more memory": (
            "tracker rerun --sweep 2 --state failed --mem 8G"
        ),
    },
)
@job_selection.jobs_or_filter
@resource_options
@_what_runs(
    "--env", multiple=True, metavar="K=V", help="Set or change a variable of the job. Repeatable."
)
@_what_runs(
    "--same-script", is_flag=True, help="Run the stored copies of the script and of any uploads."
)
@_what_runs("--script", type=FILE, help="Run this file, as when the script has moved.")
@click.option("--finished", is_flag=True, help="Also run the jobs again that have succeeded.")
@click.option("--dry-run", is_flag=True, help="Print what would be done, and change nothing.")
@pass_session
def rerun(
    session: Session,
    /,
    references: Sequence[str],
    env: Sequence[str],
    scheduler_option: Sequence[str],
    slurm_flags: list[str],
    finished: bool,
    dry_run: bool,
    **filters: Any,
) -> None:
    """Run ended jobs again, with the script as it is now.

    Each failed or cancelled job gets a new attempt under the same id, and its id is printed. Jobs
    that were cancelled only because they depended on these go back to waiting.

    A job keeps its arguments, its options and the environment that it was submitted with. Options
    that you give here replace its own, for this attempt and for later ones. On Slurm, they may
    also be sbatch's, such as --gres, --qos or --mem-per-cpu.

    Give either jobs or filters. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.
    """
    from tracker.cli import sbatch_meanings
    from tracker.intake import job_list
    from tracker.operations import rerun as operation

    for flag in slurm_flags:
        if (name := flag.partition("=")[0]) in _NOT_RESOURCES:
            raise click.UsageError(f"rerun takes sbatch's options for resources, but not {name}.")
    options = {name: filters.pop(name) for name in (*_RESOURCES, "script", "same_script")}
    slurm_flags += sbatch_meanings.translate_resources(options)
    options["scheduler_options"] = (*scheduler_option, *slurm_flags)
    options["env"] = job_list.parse_variables(env)
    if options["script"] and options["same_script"]:
        raise click.UsageError("Give either --script or --same-script.")
    selected = job_selection.select_jobs(session, references, filters, END_STATES)
    if not selected:
        raise TrackerError("no job that has ended matches")
    found = session.tracker.get(selected)
    if slurm_flags:
        for name in sorted({job.cluster for job in found} & session.context.clusters.keys()):
            sbatch_meanings.require_slurm(session.context.clusters[name], slurm_flags[0], options)
    ids = list(dict.fromkeys(job.id for job in found))
    finished |= any(State.FINISHED in word.lower() for word in filters["state"])
    result = operation.rerun(session.context, ids, options, finished=finished, dry_run=dry_run)

    if started := sorted([*result.again, *result.dependents]):
        click.echo("\n".join(map(str, started)))
    _report(result, dry_run=dry_run)
    status = _confirm(session, result.again, started) if started and not dry_run else 0
    sys.exit(status or (0 if started and not result.problems else 1))


def _report(result: Rerun, *, dry_run: bool) -> None:
    from tracker.operations import rerun_report as report

    for line in report.some(result.remarks):
        say(line)
    if result.again:
        verb = "Would run" if dry_run else "Running"
        say(f"{verb} {count(len(result.again), 'job')} again: {report.ranges(result.again)}.")
    if result.dependents:
        verb = "Would go back" if dry_run else "Back"
        say(f"{verb} to waiting for a dependency: {report.jobs(result.dependents)}.")
    if result.finished:
        say(f"Left as finished: {report.jobs(result.finished)}. To run those too, add --finished.")
    for line in report.shortfalls(result):
        say(line)


def _confirm(session: Session, again: Sequence[int], ids: Sequence[int]) -> int:
    """See the jobs to the scheduler, say what comes next, and return the exit status.

    `ids` includes the dependents, which are not waited for.
    """
    from tracker.cli import confirm
    from tracker.operations import rerun_report
    from tracker.status import pauses
    from tracker.store import jobs

    context = session.context
    for line in rerun_report.some(pauses.of_jobs(context, ids)):
        say(line)
    with deferring_signals() as received:
        try:
            confirmed = confirm.confirm_briefly(context, again, received)
        except confirm.SignalledError:
            say(f"Stopped waiting; no job was cancelled. See `tracker show {ids[0]}`.")
            return 128 + received[0]
    is_refused = confirm.report_refusals(context, confirmed)
    with context.database.read() as connection:
        snapshots = jobs.get_many(connection, ids)
    ranges = as_ranges(ids).split(",")
    selection = f"{ids[0]}-{ids[-1]}" if ranges[_MAX_RANGES:] else " ".join(ranges)
    if hint := confirm.describe_missing_daemon(
        context, session.tracker.get(ids), snapshots, selection
    ):
        say(hint)
    return int(is_refused)
