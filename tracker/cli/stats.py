"""The stats command, and its figures as programs get them."""

from collections.abc import Iterator, Mapping
from typing import Any

import click

from tracker.cli import job_selection
from tracker.cli.help_layout import Command
from tracker.cli.session import Session, format_options, pass_session, say
from tracker.core.stats import Histogram, JobStats


@click.command(
    cls=Command,
    examples={
        "Summarize the jobs of the last week": "tracker stats --since 7d",
        "Get the figures of one sweep for a script": "tracker stats --label sweep=grid --json",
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

    criteria = job_selection.given(filters)
    # The lambda keeps the database closed until the filter needs the time, or proves valid.
    job_filter = JobFilter.parse(criteria, lambda: session.context.now())
    with session.context.database.read() as connection:
        clusters = by_cluster(connection, job_filter)
    whole = JobStats.of_all(clusters.values())
    if form == "json":
        parts = {name: _figures(tally) for name, tally in clusters.items()}
        output.print_json(_figures(whole) | {"clusters": parts})
    elif form == "csv":
        rows = (
            (name, measure, value)
            for name, tally in {"": whole, **clusters}.items()
            for measure, value in _flattened(_figures(tally))
        )
        output.print_rows(form, ("cluster", "measure", "value"), rows)
    elif clusters:
        charts.print_stats(clusters, whole)
    else:
        say("No job matches." if criteria else "There are no jobs yet.")


def _figures(tally: JobStats) -> dict[str, Any]:
    return {
        "jobs": tally.jobs,
        "states": tally.states,
        "failures": tally.failures,
        "queue_seconds": _spread(tally.waits),
        "run_seconds": _spread(tally.runs),
    }


def _spread(times: Histogram) -> dict[str, float | None]:
    return {"jobs": len(times), "median": times.percentile(50), "p95": times.percentile(95)}


def _flattened(figures: Mapping[str, Any]) -> Iterator[tuple[str, float | None]]:
    for name, figure in figures.items():
        if isinstance(figure, Mapping):
            yield from ((f"{name}.{part}", value) for part, value in figure.items())
        else:
            yield name, figure
