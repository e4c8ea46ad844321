"""This module has the methods of `Tracker` that say what jobs have used."""

from dataclasses import fields
from datetime import timedelta
from typing import Unpack

from tracker.api.base import Base
from tracker.api.options import Filters, Jobs
from tracker.api.rows import Rows
from tracker.core.advice import Advice
from tracker.core.errors import InputError
from tracker.core.request import JobFilter
from tracker.core.serialization import as_row
from tracker.core.usage import RunUsage, UsageTotals

_PATIENCE = timedelta(seconds=30)


class Usage(Base):
    def usage(
        self, jobs: Jobs | None = None, /, *, refresh: bool = False, **filters: Unpack[Filters]
    ) -> list[RunUsage]:
        """Return what each ended run of the jobs used and was given. None means unknown.

        Give jobs, filters, or neither for all jobs. The scheduler is first asked for any figures
        that are still to come, and with `refresh` also for those that were given up.
        """
        from tracker.status import usage

        return usage.runs(self._context, self._caught_up(jobs, filters, refresh=refresh))

    def usage_totals(
        self, jobs: Jobs | None = None, /, *, by: str | None = None, **filters: Unpack[Filters]
    ) -> Rows:
        """Return one row with the totals of `usage`, such as `core_hours`.

        With `by`, such as `"account"` or `"param:lr"`, return a row for each value of that, which
        is in a first column of the same name.
        """
        from tracker.status import usage

        report = usage.report(self._context, self._caught_up(jobs, filters), by)
        columns = [field.name for field in fields(UsageTotals)]
        if by is None:
            return Rows(columns, [as_row(report.totals)])
        return Rows([by, *columns], ({by: key, **as_row(it)} for key, it in report.groups.items()))

    def advice(self, jobs: Jobs | None = None, /, **filters: Unpack[Filters]) -> list[Advice]:
        """Return what to ask for next time, for each different request among the jobs."""
        from tracker.status import usage

        return usage.advice(self._context, self._caught_up(jobs, filters))

    def _caught_up(
        self, jobs: Jobs | None, filters: Filters, *, refresh: bool = False
    ) -> JobFilter | list[int]:
        """Fetch the outstanding figures of the chosen jobs, and return that choice."""
        from tracker.engine import collect_usage

        job_filter = JobFilter.parse(filters, self._context.now)
        if jobs is not None and job_filter != JobFilter():
            raise InputError("give either jobs or filters, and not both")
        chosen = job_filter if jobs is None else [job.id for job in self._jobs(jobs)]
        if refresh:
            collect_usage.ask_again(self._context, chosen)
        collect_usage.catch_up(self._context, chosen, _PATIENCE)
        return chosen
