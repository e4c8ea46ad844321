"""This module defines the `stats` command, and its JSON and CSV output."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, format_options, pass_session
from tracker.core.stats import Histogram, JobStats


@click.command(
    cls=Command,
    examples={
        "Summarize the jobs of the last week": "tracker stats --since 7d",
        "Get the figures of one sweep for a script": "tracker stats --sweep last --json",
    },
)
@job_selection.filter_options
@format_options("csv", "json")
@pass_session
def stats(session: Session, /, form: str | None, **filters: Any) -> None:
    """Summarize jobs' outcomes, queue waits and run times.

    The command counts jobs by cluster, by state and by reason for failure. For the times, it shows
    the median and the 95th percentile.
    """
    from tracker.cli import charts, output
    from tracker.core.request import JobFilter
    from tracker.store.stats import by_cluster

    criteria = job_selection.filter_criteria(filters)
    # The lambda keeps the database closed until the filter needs the time, or proves valid.
    job_filter = JobFilter.parse(criteria, lambda: session.context.now())
    with session.context.database.read() as connection:
        clusters = by_cluster(connection, job_filter)
    total = JobStats.of_all(clusters.values())
    if form == "json":
        cluster_figures = {name: _to_figures(job_stats) for name, job_stats in clusters.items()}
        output.print_json(_to_figures(total) | {"clusters": cluster_figures})
    elif form == "csv":
        rows = (
            (name, measure, value)
            for name, job_stats in {"": total, **clusters}.items()
            for measure, value in _flatten(_to_figures(job_stats))
        )
        output.print_rows(form, ("cluster", "measure", "value"), rows)
    elif clusters:
        charts.print_stats(clusters, total)
    if not clusters:
        job_selection.report_no_match(session, criteria)


def _to_figures(job_stats: JobStats) -> dict[str, Any]:
    return {
        "jobs": job_stats.jobs,
        "states": job_stats.states,
        "failures": job_stats.failures,
        "queue_seconds": _summarize_times(job_stats.waits),
        "run_seconds": _summarize_times(job_stats.runs),
    }


def _summarize_times(times: Histogram) -> dict[str, float | None]:
    return {"jobs": len(times), "median": times.percentile(50), "p95": times.percentile(95)}


def _flatten(figures: Mapping[str, Any]) -> Iterator[tuple[str, float | None]]:
    """Yield each figure under a dotted name, such as `states.failed`."""
    for name, figure in figures.items():
        if isinstance(figure, Mapping):
            yield from ((f"{name}.{part}", value) for part, value in figure.items())
        else:
            yield name, figure
