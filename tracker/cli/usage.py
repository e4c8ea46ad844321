"""This module defines the `usage` command, and its JSON and CSV output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, fields
from datetime import timedelta
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, format_options, pass_session, say
from tracker.core.units import count

if TYPE_CHECKING:
    from tracker.core.usage import UsageTotals
    from tracker.status.usage import UsageReport
    from tracker.store.usage_queries import Selection

_PATIENCE = timedelta(seconds=30)
_NOTES_SHOWN = 5


@click.command(
    cls=Command,
    examples={
        "See what job 1's sweep used, and what to ask for": "tracker usage --sweep 1",
        "Total the last month by a label": "tracker usage --since 30d --by label:sweep --csv",
    },
)
@job_selection.jobs_or_filter
@click.option(
    "--by",
    metavar="WHAT",
    help="Give totals for each account, cluster, group, name, outcome, owner or sweep, or for "
    "each value of label:NAME or param:NAME.",
)
@click.option(
    "--runs", "each_run", is_flag=True, help="List each run. --csv does so too, unless with --by."
)
@click.option(
    "--refresh",
    is_flag=True,
    help="Ask the scheduler again about the runs that were left without figures.",
)
@format_options("csv", "json")
@pass_session
def usage(
    session: Session,
    /,
    references: Sequence[str],
    by: str | None,
    each_run: bool,
    refresh: bool,
    form: str | None,
    **filters: Any,
) -> None:
    """Show the CPU, memory and time that jobs used, and advise.

    Give jobs, filters, or neither. Every run that has ended counts, even one that was requeued or
    retried. The advice gives options that you can paste into `submit` or `rerun`.
    """
    from tracker.engine import collect_usage
    from tracker.status import usage as recorded
    from tracker.store.usage_queries import Grouping

    if each_run and by is not None:
        raise click.UsageError("--runs does not go with --by.")
    if by is not None:
        Grouping.parse(by)  # A mistake should not have to wait for the scheduler.
    criteria = job_selection.filter_criteria(filters)
    jobs, context = _select(session, references, criteria), session.context
    if refresh:
        collect_usage.ask_again(context, jobs)
    collect_usage.catch_up(context, jobs, _PATIENCE)

    if each_run or (form == "csv" and by is None):
        _print_runs(session, jobs, form)
        totals, notes = recorded.totals(context, jobs), recorded.notes(context, jobs)
    else:
        report = recorded.report(context, jobs, by)
        _print_report(report, by, form)
        totals, notes = report.totals, dict(report.notes)
    if totals.runs:
        _say_what_is_missing(totals, notes)
    elif references or session.tracker.list(**criteria, limit=1):
        say("No run of these jobs has ended yet.")
    else:
        job_selection.report_no_match(session, criteria)


def _select(session: Session, references: Sequence[str], criteria: dict[str, Any]) -> Selection:
    from tracker.core.request import JobFilter
    from tracker.store import queries
    from tracker.store.references import resolve

    if references and criteria:
        raise click.UsageError("Give either jobs or filters, and not both.")
    if not references:
        return JobFilter.parse(criteria, lambda: session.context.now())
    with session.context.database.read() as connection:
        named = [resolve(connection, reference) for reference in references]
        queries.get(connection, [ids[0] for ids in named])  # A lone id may be of no job.
    return list(chain.from_iterable(named))


def _print_runs(session: Session, jobs: Selection, form: str | None) -> None:
    from tracker.cli import output, usage_tables
    from tracker.cli.spooled_output import spooled_output
    from tracker.core.usage import RunUsage
    from tracker.store import usage_queries

    columns = [field.name for field in fields(RunUsage)]
    with spooled_output(), session.context.database.read() as connection:
        runs = usage_queries.runs(connection, jobs)
        if form:
            output.print_rows(form, columns, map(attrgetter(*columns), runs))
        else:
            usage_tables.print_runs(runs)


def _print_report(report: UsageReport, by: str | None, form: str | None) -> None:
    from tracker.cli import output, usage_tables

    groups = [{"value": value, **asdict(totals)} for value, totals in report.groups.items()]
    if form == "json":
        notes = [{"note": note, "runs": runs} for note, runs in report.notes.items()]
        output.print_json(asdict(report) | {"groups": groups, "notes": notes})
    elif form:
        columns = [str(by), *asdict(report.totals)]
        output.print_rows(form, columns, (list(group.values()) for group in groups))
    elif report.totals.runs:
        usage_tables.print_report(report, by)
    if report.live_jobs and any(advice.options for advice in report.advice):
        say(f"Note: the advice leaves out {count(report.live_jobs, 'live job')}.")
    if list(report.groups) == [None]:
        say(f"Note: none of these jobs has a value for {by}.")


def _say_what_is_missing(totals: UsageTotals, notes: dict[str, int]) -> None:
    if totals.waiting:
        say(f"Note: the figures of {count(totals.waiting, 'run')} are still to come.")
    for note, runs in list(notes.items())[:_NOTES_SHOWN]:
        say(f"Note: there are no figures for {count(runs, 'run')}: {note}.")
    if totals.unavailable:
        say("`tracker usage --refresh` asks the scheduler again.")
