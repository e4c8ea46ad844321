"""This module defines the commands that only read jobs: list, show, logs and sql."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, format_options, pass_session, say
from tracker.core.states import State

_DEFAULT_LIMIT = 50
_LARGEST_COUNT = 10**9
_WITHIN_A_SWEEP = {"sweep", "parameters", "state", "reason"}
"""These filters ask about a sweep's single jobs, so a list with one of them is not folded."""


def _split_names(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


@click.command(
    "list",
    cls=Command,
    examples={
        "List the failed jobs of the last day": "tracker list --state failed --since 1d",
        "Export your latest sweep for a spreadsheet": "tracker list --sweep last --csv",
    },
)
@job_selection.jobs_or_filter
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="List only the newest N jobs, the first N with --sort, or all with 0. "
    f"Default: {_DEFAULT_LIMIT}, or all with a JOB, --sweep, --json or --csv.",
)
@click.option(
    "--fold/--unfold",
    default=None,
    help="Give each sweep one line, or each of its jobs. Default: fold on a terminal, unless you "
    "select by JOB, --sweep, --param, --state or --reason.",
)
@click.option(
    "--columns",
    multiple=True,
    callback=_split_names,
    metavar="NAMES",
    help="Print these columns, such as id,state,ran,lr. Each is a heading of the table, a column "
    "of --csv, or a parameter.",
)
@click.option(
    "--sort",
    multiple=True,
    callback=_split_names,
    metavar="NAMES",
    help="Order by these columns, such as lr,-ran. A minus sign puts the largest first.",
)
@click.option("--watch", is_flag=True, help="Keep the list up to date until you press Ctrl-C.")
@format_options("csv", "json")
@pass_session
def list_jobs(
    session: Session,
    /,
    references: Sequence[str],
    limit: int | None,
    fold: bool | None,
    columns: Sequence[str],
    sort: Sequence[str],
    watch: bool,
    form: str | None,
    **filters: Any,
) -> None:
    """List jobs, with the newest at the bottom.

    Give jobs, filters, or neither. A JOB is the tracker's id, a range such as 41-60, `last` for
    your latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.
    """
    from tracker.cli.listing import Listing

    criteria = job_selection.filter_criteria(filters)
    needs_single_jobs = bool(references or form or columns or sort)
    if references and criteria:
        raise click.UsageError("Give either jobs or filters, and not both.")
    if fold and needs_single_jobs:
        raise click.UsageError("--fold does not go with a JOB, --columns, --sort, --json or --csv.")
    if watch and (form or not sys.stdout.isatty()):
        raise click.UsageError("--watch draws a table, and needs a terminal.")
    if fold is None:
        fold = sys.stdout.isatty() and not (needs_single_jobs or _WITHIN_A_SWEEP & criteria.keys())
    is_capped = limit is None and not (form or references or "sweep" in criteria)
    listing = Listing(
        session=session,
        references=references,
        criteria=criteria,
        limit=_DEFAULT_LIMIT if is_capped else limit or None,
        is_limit_ours=is_capped,
        is_folded=fold,
        columns=columns,
        sort=sort,
    )
    if watch:
        from tracker.cli import list_watch

        with suppress(KeyboardInterrupt):
            list_watch.watch(listing)
    else:
        listing.print(form)


@click.command(
    cls=Command,
    examples={
        "Find out what happened to job 2": "tracker show 2",
        "Look up a job by the scheduler's id, and print JSON": "tracker show --json hpc:1200",
    },
)
@click.argument("reference", metavar="JOB")
@click.option("--script", is_flag=True, help="Print only the script that the job really ran.")
@click.option(
    "--attempt",
    type=click.IntRange(1, _LARGEST_COUNT),
    metavar="N",
    help="With --script, print the script of attempt N, counted from 1. Default: the latest.",
)
@format_options("json")
@pass_session
def show(
    session: Session, reference: str, script: bool, attempt: int | None, form: str | None
) -> None:
    """Show a job's details, usage and history, and explain its state.

    A JOB is the tracker's id, `last` for your latest submission, or CLUSTER:NATIVE_ID with the
    scheduler's id. For a job that has failed, the last lines of its output come at the end.
    """
    from tracker.cli import log_printer, output, provenance, tables, usage_tables
    from tracker.operations import details
    from tracker.status.last_seen import LastSeen

    if (script and form) or (attempt and not script):
        raise click.UsageError("--attempt needs --script, and --script does not go with --json.")
    if script:
        provenance.print_script(session.tracker.script(reference, attempt=attempt))
        return
    context, job = session.context, session.job(reference)
    found = details.of_job(context, job)
    if form:
        output.print_json(found.as_document())
        return
    tables.print_heading(job, found.why)
    tables.print_facts(job, found.spec, found.files, LastSeen.read(context))
    usage_tables.print_job(job, found.usage, found.advice)
    provenance.print_provenance(job, found.origins)
    tables.print_history(found.history, found.attempts, found.effects)
    if job.state is State.FAILED and (files := found.kept_ends or found.files):
        host = context.host_of(job.cluster)
        log_printer.print_last_lines(host.local if found.kept_ends else host, files)


@click.command(
    cls=Command,
    examples={
        "Keep printing the output of job 3 until it ends": "tracker logs --follow 3",
        "See how each failed job ended": "tracker logs --state failed --tail 5",
    },
)
@job_selection.jobs_or_filter
@click.option("-f", "--follow", is_flag=True, help="Keep printing new output until the jobs end.")
@click.option(
    "-n",
    "--tail",
    type=click.IntRange(0, _LARGEST_COUNT),
    metavar="N",
    help="Print only the last N lines of each file.",
)
@click.option(
    "--grep",
    metavar="REGEX",
    help="Print only the lines in which this Python regular expression is found.",
)
@click.option(
    "--attempt",
    type=click.IntRange(1, _LARGEST_COUNT),
    metavar="N",
    help="Print the output of attempt N, counted from 1. Default: the latest.",
)
@click.option(
    "--hooks",
    is_flag=True,
    help="Print the output of the job's --prepare and --cleanup commands instead.",
)
@pass_session
def logs(
    session: Session,
    /,
    references: Sequence[str],
    follow: bool,
    tail: int | None,
    grep: str | None,
    attempt: int | None,
    hooks: bool,
    **filters: Any,
) -> None:
    """Print the output of jobs.

    Give either jobs or filters. A JOB is the tracker's id, a range such as 41-60, `last` for your
    latest submission, or CLUSTER:NATIVE_ID with the scheduler's id.

    For several jobs or a filter, each file gets a heading. For one job, a separate error file is
    printed to standard error.
    """
    from tracker.cli.log_printer import LogPrinter
    from tracker.logs import log_lines

    if attempt and (follow or hooks):
        raise click.UsageError("--attempt does not go with --follow or --hooks.")
    if follow and grep is not None:
        raise click.UsageError("--grep does not go with --follow; pipe the output into grep.")
    pattern = None if grep is None else log_lines.pattern(grep, "--grep")
    selected = job_selection.select_jobs(session, references, filters)
    jobs = session.jobs(selected)
    if not jobs:
        say("No job matches.")
        return
    context, has_headings = session.context, len(jobs) > 1 or not references
    if follow:
        from tracker.cli.spooled_output import spooled_output
        from tracker.cli.tail import Tail
        from tracker.logs.growing_logs import GrowingLogs

        growing = GrowingLogs(context, hooks=hooks, last_lines=tail)
        print_new_output = Tail(growing, has_headings=has_headings).print_new_output
        with spooled_output():
            jobs = session.tracker.wait(jobs, progress=print_new_output)
        # The printer gets the jobs whose output has not been read, and says why that is.
        jobs = [job for job in jobs if not growing.has_read(job)]
    printer = LogPrinter(
        context=context,
        has_headings=has_headings,
        hooks=hooks,
        attempt=attempt,
        tail=tail,
        grep=pattern,
    )
    printer.print(jobs)
    if pattern and not printer.files_printed:
        say("No line matches.")
    sys.exit(1 if printer.problems or (pattern and not printer.files_printed) else 0)


@click.command(
    cls=Command,
    examples={
        "List how long each job ran": 'tracker sql "SELECT name, run_seconds FROM jobs"',
        "Export every change of state": 'tracker sql --csv "SELECT * FROM history"',
    },
)
@click.argument("query")
@format_options("csv", "json")
@pass_session
def sql(session: Session, query: str, form: str | None) -> None:
    """Run a read-only SQL query on the database.

    QUERY can select from the views jobs, job_parameters, history, attempts, provenance, usage,
    effects and ci_jobs. Use - to read the query from standard input.
    """
    from tracker.cli import output
    from tracker.cli.spooled_output import spooled_output
    from tracker.engine import collect_usage
    from tracker.store import user_sql
    from tracker.system.files import decode_text

    if query == "-":
        query = decode_text(sys.stdin.buffer.read(), errors="surrogateescape")
    collect_usage.catch_up_for_query(session.context, query)
    with spooled_output(), user_sql.query(session.context.database, query) as rows:
        output.print_rows(
            form, rows.unique_columns if form == "json" else rows.columns, rows.values
        )
