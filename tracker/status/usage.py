"""Answers what some jobs used, and what they should ask for, from what has been recorded so far.

`engine.collect_usage.catch_up` fetches what is still to come.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tracker.context import Context
from tracker.core.advice import Advice, advise
from tracker.core.request import JobFilter
from tracker.core.usage import Distribution, RunUsage, UsageTotals
from tracker.store import usage_queries
from tracker.store.usage_queries import Grouping, Selection


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageReport:
    """A usage report sums up the runs of some jobs."""

    totals: UsageTotals
    distribution: Distribution
    groups: Mapping[str | None, UsageTotals]
    """These are the totals for each value of what the report is split by. None is for no value."""
    advice: tuple[Advice, ...]
    """There is one for each different request, and the one with the most core-hours comes first."""
    notes: Mapping[str, int]
    """The runs that have no figures are counted by why that is."""
    live_jobs: int
    """This many of the jobs have not ended, and may need more than those that have."""


def report(context: Context, jobs: Selection, by: str | None = None) -> UsageReport:
    """Sum up the selected jobs. `by` is `account`, `group`, `label:NAME`, `param:NAME` or the like.

    Raise `InputError` if it is none of those.
    """
    grouping = None if by is None else Grouping.parse(by)
    with context.database.read() as connection:
        return UsageReport(
            totals=usage_queries.totals(connection, jobs),
            distribution=usage_queries.distribution(connection, jobs),
            groups=usage_queries.totals_by(connection, jobs, grouping) if grouping else {},
            advice=tuple(filter(None, map(advise, usage_queries.peaks(connection, jobs)))),
            notes=usage_queries.notes(connection, jobs),
            live_jobs=usage_queries.live_jobs(connection, jobs),
        )


def runs(context: Context, jobs: Selection) -> list[RunUsage]:
    """Return the rows of the `usage` view for the selected jobs, in order."""
    with context.database.read() as connection:
        return list(usage_queries.runs(connection, jobs))


def advice(context: Context, jobs: Selection, attempt: int | None = None) -> list[Advice]:
    """Return the advice of `report` alone, or that for one attempt of the jobs."""
    with context.database.read() as connection:
        return list(filter(None, map(advise, usage_queries.peaks(connection, jobs, attempt))))


def totals(context: Context, jobs: Selection) -> UsageTotals:
    with context.database.read() as connection:
        return usage_queries.totals(connection, jobs)


def totals_by_cluster(context: Context) -> dict[str, UsageTotals]:
    with context.database.read() as connection:
        found = usage_queries.totals_by(connection, JobFilter(), Grouping("cluster"))
    return {str(name): totals for name, totals in found.items()}


def notes(context: Context, jobs: Selection) -> dict[str, int]:
    """Count the runs that have no figures by why that is."""
    with context.database.read() as connection:
        return usage_queries.notes(connection, jobs)


def is_waiting(context: Context, jobs: Selection) -> bool:
    """Return whether the figures of any of these jobs' ended runs are still to come."""
    with context.database.read() as connection:
        return bool(usage_queries.clusters_waited_for(connection, jobs))
