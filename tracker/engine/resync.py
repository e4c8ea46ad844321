"""Lets a reporter correct what its service believes, from what is known of the jobs."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from tracker.context import Context
from tracker.core.errors import InputError, ServiceError
from tracker.core.records import AdoptableJob
from tracker.core.reports import Ending
from tracker.reporters.base import AnyReporter, Correction, ResyncInput
from tracker.schedulers.base import QueryFailedError
from tracker.store import reports
from tracker.system import log

FAILURES = (ServiceError, InputError, QueryFailedError)


def resync(context: Context, reporter: AnyReporter) -> None:
    """Make a reporter's corrections. A failure is left for the next resync."""
    try:
        for correction in plan(context, reporter):
            correction.make()
    except FAILURES as error:
        log.warning("sweep_failed", reporter=reporter.name, error=error)


def plan(context: Context, reporter: AnyReporter) -> Iterator[Correction]:
    """Yield a reporter's corrections without making them, or raise one of `FAILURES`."""

    def endings(cluster: str, since: datetime) -> list[Ending]:
        with context.database.read() as connection:
            return reports.endings(connection, cluster, since)

    def running(cluster: str) -> set[str]:
        with context.database.read() as connection:
            return reports.running(connection, cluster)

    def look_up(cluster: str, native_ids: Sequence[str]) -> list[AdoptableJob]:
        return context.clusters[cluster].look_up(native_ids, None)

    return reporter.corrections(ResyncInput(endings, running, look_up))
