"""This module defines the commands that only read jobs: list, show, logs and sql."""

import sys
from dataclasses import fields
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, format_options, pass_session, say
from tracker.core.errors import TrackerError
from tracker.core.public import Job

_DEFAULT_LIMIT = 50


@click.command(
    "list",
    cls=Command,
    examples={
        "List the failed jobs of the last day": "tracker list --state failed --since 1d",
        "Export all jobs for a spreadsheet": "tracker list --csv",
    },
)
@job_selection.filter_options
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help="List only the newest N jobs, or all with 0. "
    f"Default: {_DEFAULT_LIMIT}, or all with --json or --csv.",
)
@format_options("csv", "json")
@pass_session
def list_jobs(session: Session, /, limit: int | None, form: str | None, **filters: Any) -> None:
    """List jobs, with the newest at the bottom."""
    from tracker.cli import output, tables
    from tracker.core.request import JobFilter
    from tracker.store import queries
    from tracker.system.spill import spilled

    filters, capped = job_selection.filter_criteria(filters), limit is None and not form
    context, limit = session.context, _DEFAULT_LIMIT + 1 if capped else limit or None
    wanted = JobFilter.parse(filters | {"limit": limit}, context.now)
    with spilled(queries.stream(context.database, wanted)) as jobs:
        if form:
            columns = [field.name for field in fields(Job)]
            output.print_rows(form, columns, (list(output.as_row(job).values()) for job in jobs))
        elif not jobs.batch_count:
            say("No job matches." if filters else "There are no jobs yet.")
        elif capped and len(latest := list(jobs)) > _DEFAULT_LIMIT:
            tables.print_jobs(latest[1:], context.now())
            say(f"These are the latest {_DEFAULT_LIMIT}; --limit 0 lists all.")
        else:
            tables.print_jobs(jobs, context.now())


@click.command(
    cls=Command,
    examples={
        "Find out what happened to job 2": "tracker show 2",
        "Look up a job by the scheduler's id, and print JSON": "tracker show --json hpc:1200",
    },
)
@click.argument("reference", metavar="JOB")
@format_options("json")
@pass_session
def show(session: Session, reference: str, form: str | None) -> None:
    """Show a job's details and history, and explain its state.

    A JOB is the tracker's id, or CLUSTER:NATIVE_ID with the scheduler's id.
    """
    from tracker.cli import output, tables
    from tracker.engine import output_paths
    from tracker.status import explain
    from tracker.store import jobs, queries
    from tracker.system.files import describe

    context, job = session.context, session.tracker.get(reference)
    with context.database.read() as connection:
        spec = jobs.get_specs(connection, [job.id])[job.id]
        history = queries.history(connection, job.id)
        attempts = queries.attempts(connection, job.id)
        effects = queries.effects(connection, job.id)
    why, files = explain.why(context, job.id), None
    try:
        files = output_paths.locate(context, job)
    except OSError as error:
        why.append(f"Its output cannot be found just now: {describe(error)}.")
    if form:
        output.print_json(
            output.as_row(job)
            | {
                "why": " ".join(why),
                "output": files and files.output,
                "history": list(map(output.as_row, history)),
                "attempts": list(map(output.as_row, attempts)),
                "effects": list(map(output.as_row, effects)),
            }
        )
    else:
        tables.print_heading(job, why)
        tables.print_facts(job, spec, files, context.now())
        tables.print_history(history, attempts, effects)


@click.command(
    cls=Command,
    examples={
        "Print the output of job 1": "tracker logs 1",
        "Keep printing the output of job 3 until it ends": "tracker logs --follow 3",
    },
)
@click.argument("reference", metavar="JOB")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new output until the job ends.")
@click.option(
    "--hooks",
    is_flag=True,
    help="Print the output of the job's --prepare and --cleanup commands instead.",
)
@pass_session
def logs(session: Session, reference: str, follow: bool, hooks: bool) -> None:
    """Print a job's output.

    A JOB is the tracker's id, or CLUSTER:NATIVE_ID with the scheduler's id. If the job has a
    separate error file, that file is printed to standard error.
    """
    from tracker.cli.spooled_output import spooled_output
    from tracker.cli.tail import Tail
    from tracker.status import explain

    tail, job = Tail(session.context, hooks=hooks), session.tracker.get(reference)
    if follow:
        with spooled_output():
            job = session.tracker.wait(job, progress=lambda jobs: tail.print_new_output(jobs[0]))
    tail.print_new_output(job)
    if tail.problem:
        raise TrackerError(tail.problem)
    if tail.found:
        return
    if hooks:
        say(f"No hook of job {job.id} has run.")
    elif tail.paths:
        raise TrackerError(f"the output of job {job.id} is missing: {tail.paths[0]}")
    elif job.started_at:
        raise TrackerError(f"it is not known where the output of job {job.id} went")
    else:
        say(" ".join([f"Job {job.id} has no output.", *explain.why(session.context, job.id)]))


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

    QUERY can select from the views jobs, history, attempts and effects. Use - to read the query
    from standard input.
    """
    from tracker.cli import output
    from tracker.cli.spooled_output import spooled_output
    from tracker.store import user_sql
    from tracker.system.files import decode_text

    if query == "-":
        query = decode_text(sys.stdin.buffer.read(), errors="surrogateescape")
    with spooled_output(), user_sql.query(session.context.database, query) as rows:
        output.print_rows(form, rows.columns, rows.values)
