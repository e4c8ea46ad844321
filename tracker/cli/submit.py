"""This module defines the `submit` command."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from tracker.cli import sbatch_spellings
from tracker.cli import sweep_options as sweeps
from tracker.cli.completion import CLUSTER, DIRECTORY, FILE
from tracker.cli.help_layout import Command, option
from tracker.cli.resource_options import SECTION as RESOURCES
from tracker.cli.resource_options import resource_options
from tracker.cli.sbatch_options import sbatch_options
from tracker.cli.session import (
    NO_EXIT_CODE,
    Session,
    deferring_signals,
    duration_option,
    pass_session,
    say,
)
from tracker.core.chunks import chunks
from tracker.core.errors import InputError

if TYPE_CHECKING:
    from tracker.context import Context
    from tracker.core.request import Request
    from tracker.store.new_jobs import NewJob


_WAITING = "Waiting"
_FOLLOW_TAKES_ONE = "--follow takes one job; for several, use --wait and `tracker logs`"

# Each of these declares an option in one section of the help.
_identity = partial(option, section="Names and labels")
_resources = partial(option, section=RESOURCES)
_environment = partial(option, section="Files and environment")
_order = partial(option, section="Arrays, dependencies and groups")
_hooks = partial(option, section="Hooks (run on the daemon's host)")
_results = partial(option, section="Result checks and retries")
_waiting = partial(option, section=_WAITING)


class _OpenChoice(click.Choice[str]):
    """This type completes its choices in the shell, but accepts any other text too."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return str(value)


class Submit(Command):
    """This class tells `submit SCRIPT` from `submit -- PROGRAM`, and reads sbatch's forms."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, and add two parameters.

        `is_program` says whether click dropped a `--`, and `slurm_flags` has the options that only
        sbatch knows.
        """
        args, slurm_flags = sbatch_spellings.rewrite_for(ctx, args)
        original_args = list(args)
        rest = super().parse_args(ctx, args)
        ctx.params["slurm_flags"] = slurm_flags
        words = ctx.params["words"] or ()
        ctx.params["is_program"] = original_args[: len(original_args) - len(words)][-1:] == ["--"]
        return rest

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write one line for each of the three ways to call the command."""
        for prefix, arguments in (
            ("Usage: ", "SCRIPT [ARG...]"),
            ("   or: ", "-- PROGRAM [ARG...]"),
            ("   or: ", "--from FILE"),
        ):
            formatter.write_usage(ctx.command_path, f"[OPTIONS] {arguments}", prefix)


@click.command(
    cls=Submit,
    context_settings={"allow_interspersed_args": False},
    examples={
        "Write options as for sbatch, and learn at once if the job is refused": (
            "tracker submit --confirm -J trial -t 30 solve.sh"
        ),
        "Run a program for each of three values, and wait": (
            "tracker submit --param n=1..3 --wait -- ./solver {n}"
        ),
    },
)
@click.argument("words", nargs=-1, type=FILE, metavar="SCRIPT")
@click.option(
    "--from",
    "source",
    type=FILE,
    help="Submit a job for each row of this JSON Lines or CSV file. Use - for standard input.",
)
@sweeps.sweep_options
@_identity(
    "-J",
    "--name",
    "--job-name",
    "name",
    metavar="NAME",
    help="Name the job. Default: the name of the script or program.",
)
@_identity(
    "--label",
    multiple=True,
    metavar="K=V",
    help="Attach a label, by which filters can find the job. Repeatable.",
)
@_identity(
    "--key",
    metavar="KEY",
    help="Give the job a unique key. Submitting it again with the same key only prints its id.",
)
@_resources(
    "--cluster",
    type=CLUSTER,
    help="Run on this cluster from the settings. If they list none, name a scheduler, such as "
    "slurm or local.",
)
@resource_options
@_environment(
    "--workdir",
    type=DIRECTORY,
    help="Run in this directory on the cluster. Default: the current directory, or over SSH a "
    "new one.",
)
@_environment(
    "--upload",
    type=FILE,
    multiple=True,
    metavar="PATH",
    help="Copy this file or directory, as it is now, to the work directory. Repeatable.",
)
@_environment(
    "--download",
    multiple=True,
    metavar="GLOB",
    help="Before the job counts as ended, copy the files that match GLOB from the work directory "
    "to the current one. Repeatable.",
)
@_environment(
    "-o",
    "--output",
    type=FILE,
    help="Write standard output to this file; %j stands for the scheduler's job id. Default: a "
    "file in the state folder, which `tracker logs` prints.",
)
@_environment(
    "-e", "--error", type=FILE, help="Write standard error to this file. Default: the output file."
)
@_environment(
    "--env", multiple=True, metavar="K=V", help="Set an environment variable. Repeatable."
)
@_environment(
    "--export",
    type=_OpenChoice(["all", "none"]),
    metavar="all|none|LIST",
    help="Pass your environment to the job (all, the default), or only basics such as HOME and "
    "PATH (none). sbatch's forms work too, such as NONE or ALL,SIZE=64.",
)
@_order(
    "-a",
    "--array",
    metavar="INDICES",
    help="Submit a job for each index, such as 0-99 or 1,3,5. With 0-99%10, ten run at a time. "
    "A sweep takes the limit alone, as in %10.",
)
@_order(
    "--after-ok",
    multiple=True,
    metavar="JOB",
    help="Start only after JOB has succeeded; sweep:JOB means all of its sweep. Repeatable.",
)
@_order(
    "--after-any",
    multiple=True,
    metavar="JOB",
    help="Start only after JOB has ended in any way. Repeatable.",
)
@_order(
    "--group",
    metavar="NAME",
    help="Take turns with the other jobs in this group. The group's max_active setting says how "
    "many may be active at once.",
)
@_order(
    "-H",
    "--hold",
    is_flag=True,
    default=None,
    help="Keep the job from starting until you run `tracker release`.",
)
@_hooks(
    "--prepare",
    metavar="CMD",
    help="Run this bash command before the job is submitted. If it fails, the job fails.",
)
@_hooks(
    "--cleanup", metavar="CMD", help="Run this bash command after the job has ended in any way."
)
@_results(
    "--require-line",
    multiple=True,
    metavar="REGEX",
    help="Fail the job unless a line of its output matches REGEX. Repeatable.",
)
@_results(
    "--require-file",
    multiple=True,
    metavar="GLOB",
    help="Fail the job unless a file matches GLOB when the job has ended. Repeatable.",
)
@_results(
    "--retries",
    metavar="N",
    help="Submit the job again, up to N times, after a node failure or preemption.",
)
@_results(
    "--retry-on",
    multiple=True,
    metavar="REASON",
    help="With --retries, also retry for this reason, such as exit_code, timeout or "
    "out_of_memory. Repeatable.",
)
@_results(
    "--retry-memory-factor",
    metavar="X",
    help="With --retries, retry after out_of_memory with X times the memory, such as 2.",
)
@_results("--retry-memory-cap", metavar="SIZE", help="Never raise the memory above SIZE.")
@_results(
    "--retry-time-factor",
    metavar="X",
    help="With --retries, retry after a timeout with X times the time limit, such as 1.5.",
)
@_results("--retry-time-cap", metavar="LIMIT", help="Never raise the time limit above LIMIT.")
@_waiting(
    "--notify",
    type=click.Choice(["end", "fail"], case_sensitive=False),
    help="Send a message when the job ends, or only if it fails, through the notify reporter in "
    "the settings. A sweep sends one digest, and a warning at its first failure.",
)
@_waiting(
    "--confirm/--no-confirm",
    default=None,
    help="Wait until the scheduler has accepted the job, and exit with 1 if it refuses. Default: "
    "on a terminal, for up to 5 seconds.",
)
@_waiting("--wait", is_flag=True, help="Wait until the job ends, and exit with its exit code.")
@_waiting("--follow", is_flag=True, help="Wait, and print the job's output as it appears.")
@_waiting(
    "--cancel-on-exit",
    is_flag=True,
    help="Wait, and cancel the job if the wait is interrupted or times out.",
)
@duration_option(
    "--timeout",
    section=_WAITING,
    help="Wait, but give up after this long, such as 2h, and exit with 124. With --confirm or "
    "--parsable alone, it limits the wait for the scheduler's response.",
)
@sbatch_options
@pass_session
def submit(
    session: Session,
    /,
    words: Sequence[str],
    is_program: bool,
    source: str | None,
    each: Sequence[str],
    params: Sequence[str],
    dry_run: bool,
    **options: Any,
) -> None:
    """Submit a job, and print its id.

    The job is stored at once. The daemon (`tracker run`), or a command that waits for the job, then
    submits it to the scheduler. On a terminal, or with --confirm, this command sees to that itself.

    Put options before the script or program. They override the script's directives, such as #SBATCH
    lines. With --from, they are the defaults for every row. sbatch's spellings work too, and
    without a script, one is read from standard input.
    """
    from tracker.cli import sbatch_meanings
    from tracker.cli.after_submit import Manner, see_through
    from tracker.intake import create
    from tracker.store.prepared_jobs import PreparedJobs

    manner = Manner.take_from(options)
    if manner.waits and not manner.wait_like_sbatch:
        session.failure_status = NO_EXIT_CODE

    def open_context() -> Context:
        return session.open_for_waiting(manner.timeout) if manner.waits else session.context

    given = sbatch_meanings.Translation(options, words, is_program, open_context)
    given.translate(
        may_read_stdin=source is None and "-" not in each, needs_native_id=manner.parsable
    )
    sweep = None
    if each or params:
        if source is not None:
            raise click.UsageError("--from cannot be combined with --each or --param.")
        if manner.follow:
            raise InputError(_FOLLOW_TAKES_ONE)
        what = _what_to_run(given.words, given.is_program, source)
        given.check_cluster(given.options["cluster"])
        intake = create.Intake(open_context(), create.SOURCE, dry_run=dry_run)
        sweep = sweeps.prepare(intake, what, given.options, each, params)
        jobs = PreparedJobs(sweep.job)
    else:
        requests = _build_requests(given.words, given.is_program, source, given.options)
        first = list(islice(requests := given.checked(requests), 2))
        if manner.follow and (len(first) > 1 or first[0][1].array):
            raise InputError(_FOLLOW_TAKES_ONE)
        intake = create.Intake(open_context(), create.SOURCE, dry_run=dry_run)
        jobs = intake.prepare_all(chain(first, requests))
    for note in intake.notes():
        say(f"Note: {note}")
    if dry_run:
        sweeps.print_dry_run(intake, jobs, sweep)
        return
    manner = manner.for_jobs(session.context, jobs, has_dependency=given.slurm_has_dependency)

    # Once the jobs are stored, an interrupt must not skip printing their ids or --cancel-on-exit.
    with deferring_signals() as received:
        added = intake.store(jobs)
        if not (manner.quiet or manner.parsable):
            for some in chunks(added.ids):
                click.echo("\n".join(map(str, some)))
        if sweep and not manner.quiet:
            sweeps.summarize(sweep, added.ids, is_waiting=manner.waits)
        if known := len(added.ids) - added.created:
            subject = "This key was" if len(jobs) == 1 else f"{known:,} of these keys were"
            say(f"{subject} known already, so nothing is submitted again.")
        _warn_about_unlimited_groups(session, jobs.kinds)
        status = see_through(session, manner, added.ids, intake, jobs, received)
    sys.exit(status)


def _build_requests(
    words: Sequence[str], is_program: bool, source: str | None, options: dict[str, Any]
) -> Iterator[tuple[str, Request]]:
    """Return each request, with its place in the `--from` file for use in error messages."""
    from tracker.intake import job_list

    if source is not None and not words:
        return job_list.read(*sweeps.read_file(source), options)
    return iter([("", job_list.to_request(_what_to_run(words, is_program, source), options))])


def _what_to_run(words: Sequence[str], is_program: bool, source: str | None) -> dict[str, Any]:
    """Return the fields of a request that name its program, or its script and the arguments."""
    if not words or source is not None:
        raise click.UsageError("Give one of: a SCRIPT, `-- PROGRAM`, or --from FILE.")
    if is_program:
        return {"command": words}
    tracker_flags = {
        flag for param in submit.params for flag in param.opts if flag.startswith("--")
    }
    if misplaced := next(
        (word for word in words[1:] if word.partition("=")[0] in tracker_flags), None
    ):
        flag = misplaced.partition("=")[0]
        say(f"Note: {flag} comes after the script, so the script gets it, and not the tracker.")
    return {"script": words[0], "args": words[1:]}


def _warn_about_unlimited_groups(session: Session, jobs: Sequence[NewJob]) -> None:
    """Warn if a job with hooks is in a group that has no `max_active`.

    Such jobs usually take turns in one directory, which a misspelt group name would not protect.
    """
    groups = {job.group for job in jobs if job.spec.prepare or job.spec.cleanup}
    for group in sorted(filter(None, groups))[:3]:
        if session.config.group(group).max_active is None:
            say(
                f"Note: the settings give the group {group} no max_active, so its jobs can overlap."
            )
