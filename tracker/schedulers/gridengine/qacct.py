"""This module decides how qacct is asked about jobs.

qacct takes only one job, and reads its whole file each time. So several jobs are found with one
query for all that their owner has started since the first of them was submitted.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from tracker.core.arrays import split_task, whole_of
from tracker.core.identity import CLOCK_SKEW
from tracker.core.records import AdoptableJob, SchedulerRecord
from tracker.hosts.base import Host
from tracker.schedulers.base import AccountingQuery
from tracker.schedulers.gridengine import accounting, adoption
from tracker.schedulers.gridengine.qstat import IDS
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.system.shell import Result


class Qacct:
    def __init__(
        self, run: Callable[[Sequence[str]], Result], host: Host, site: GridEngineSettings
    ) -> None:
        self._run, self._host, self._site = run, host, site
        self._can_leave_out_parts = True

    def verdicts(self, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Return the records of these jobs' runs.

        Son of Grid Engine does not mark the parts of a parallel job, and one that is recorded
        first would pass for the job. Its `-m` leaves them out, so their usage is asked for later.
        """
        if not (self._site.accounting and jobs):
            return []
        if self._can_leave_out_parts:
            result = self._run([*self._selection(jobs), "-m"])
            if "usage: qacct" not in result.stdout + result.stderr:
                return list(self._records(result, jobs, has_parts=False))
            self._can_leave_out_parts = False
        return self.usage(jobs)

    def usage(self, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        return list(self._records(self._run(self._selection(jobs)), jobs)) if jobs else []

    def find(
        self, numbers: Collection[str], submitted: Mapping[str, datetime | None]
    ) -> Iterator[AdoptableJob]:
        """Yield the ended jobs and tasks that last had these numbers.

        `submitted` has the submit time of each that is partly in the queue, as an array may be.
        """
        for number in sorted(numbers) if self._site.accounting else ():
            found = accounting.parse(self._run(["-j", number]), [number]).values()
            jobs = [
                adoption.of_accounting(runs, self._host.user.name, self._site)
                for runs in (accounting.of_one_job(its_runs, None) for its_runs in found)
            ]
            times = [job.records[-1].queued_at for job in jobs if job.records]
            latest = submitted.get(number) or max(filter(None, times), default=None)
            yield from (job for job in jobs if job.records and job.records[-1].queued_at == latest)

    def has_file(self) -> bool:
        if not self._site.accounting:
            return False
        result = self._run(["-j", "1"])
        accounting.parse(result, ())
        return not accounting.has_no_file(result)

    def _selection(self, jobs: Sequence[AccountingQuery]) -> list[str]:
        since = (min(job.since for job in jobs) - CLOCK_SKEW).astimezone(UTC)
        numbers, indices = zip(*(split_task(job.native_id) for job in jobs), strict=True)
        if len(set(numbers)) == 1 and IDS.keep_valid(numbers[:1]):
            tasks = ["-t", f"{min(indices)}-{max(indices)}"] if all(indices) else []
            return ["-j", numbers[0], *tasks]
        owners = {job.uid or self._host.user.name for job in jobs}
        owner = ["-o", *owners] if len(owners) == 1 else []
        return ["-j", "*", *owner, "-b", f"{since:%Y%m%d%H%M}"]

    def _records(
        self, result: Result, jobs: Sequence[AccountingQuery], *, has_parts: bool = True
    ) -> Iterator[SchedulerRecord]:
        found = accounting.parse(result, {whole_of(job.native_id) for job in jobs})
        user = self._host.user.name
        for job in jobs:
            own = [run for run in found.get(job.native_id, ()) if run["owner"] == (job.uid or user)]
            runs = accounting.of_one_job(own, job.since)
            is_whole = has_parts or not any(map(accounting.is_parallel, runs))
            for record in accounting.records(runs, user, self._site, is_wrapped=not job.is_adopted):
                yield record if is_whole else record._replace(usage=None)
