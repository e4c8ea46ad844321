"""Commands that only read: list, show, logs and sql."""

import sys
from dataclasses import fields
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.session import Session, format_options, pass_session, say
from tracker.core.errors import TrackerError
from tracker.core.public import Job

_SCREENFUL = 50


@click.command("list")
@job_selection.filter_options
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"The latest N; 0 for all. Default: {_SCREENFUL} in a table, else all.",
)
@format_options("csv", "json")
@pass_session
def list_jobs(session: Session, /, limit: int | None, form: str | None, **filters: Any) -> None:
    """List jobs, the latest last."""
    from tracker.cli import output, tables

    filters, capped = job_selection.given(filters), limit is None and not form
    jobs = session.tracker.list(limit=_SCREENFUL + 1 if capped else limit or None, **filters)
    if form:
        columns = [field.name for field in fields(Job)]
        output.print_rows(form, columns, (list(output.as_row(job).values()) for job in jobs))
    elif jobs:
        tables.print_jobs(jobs[-_SCREENFUL:] if capped else jobs, session.context.now())
        if capped and len(jobs) > _SCREENFUL:
            say(f"These are the latest {_SCREENFUL}; --limit 0 lists all.")
    else:
        say("No job matches." if filters else "There are no jobs yet.")


@click.command()
@click.argument("reference", metavar="JOB")
@format_options("json")
@pass_session
def show(session: Session, reference: str, form: str | None) -> None:
    """Show a job, why it is where it is, and its history."""
    from tracker.cli import output, tables
    from tracker.engine import output_paths
    from tracker.status import explain
    from tracker.store import jobs, queries

    context, job = session.context, session.tracker.get(reference)
    with context.database.read() as connection:
        spec = jobs.get_specs(connection, [job.id])[job.id]
        history = queries.history(connection, job.id)
        attempts = queries.attempts(connection, job.id)
        effects = queries.effects(connection, job.id)
    why, files = explain.why(context, job.id), output_paths.locate(context, job)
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
        tables.print_past(history, attempts, effects)


@click.command()
@click.argument("reference", metavar="JOB")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job ends.")
@click.option("--hooks", is_flag=True, help="That of its --prepare and --cleanup instead.")
@pass_session
def logs(session: Session, reference: str, follow: bool, hooks: bool) -> None:
    """Print a job's output. A separate error file goes to stderr."""
    from tracker.cli.tail import Tail
    from tracker.status import explain

    tail, job = Tail(session.context, hooks=hooks), session.tracker.get(reference)
    if follow:
        job = session.tracker.wait(job, progress=lambda jobs: tail.catch_up(jobs[0]))
    tail.catch_up(job)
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


@click.command()
@click.argument("query")
@format_options("csv", "json")
@pass_session
def sql(session: Session, query: str, form: str | None) -> None:
    """Run a read-only query. The views are jobs, history, attempts and effects.

    A QUERY of - is read from standard input.
    """
    from tracker.cli import output
    from tracker.store import user_sql as users_sql
    from tracker.system.files import decode_text

    if query == "-":
        query = decode_text(sys.stdin.buffer.read(), errors="surrogateescape")
    with users_sql.query(session.context.database, query) as rows:
        output.print_rows(form, rows.columns, rows.values)
