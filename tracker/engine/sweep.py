"""Lets a reporter put right what its service believes, from what the tracker knows."""

from datetime import datetime

from tracker.context import Context
from tracker.core.errors import InputError, ServiceError
from tracker.core.reports import Ending
from tracker.reporters.base import AnyReporter
from tracker.store import reports
from tracker.system import log


def sweep(context: Context, reporter: AnyReporter) -> None:
    """What fails is left for the next time."""

    def endings(cluster: str, since: datetime) -> list[Ending]:
        with context.database.read() as connection:
            return reports.endings(connection, cluster, since)

    try:
        reporter.sweep(endings)
    except (ServiceError, InputError) as error:
        log.warning("sweep_failed", reporter=reporter.name, error=error)
