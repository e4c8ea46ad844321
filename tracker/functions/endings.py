"""This module works out what the calls of a job that has ended came to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from tracker.context import Context
from tracker.core.chunks import chunks
from tracker.core.errors import CallError
from tracker.core.job import JobSnapshot
from tracker.core.public import Job
from tracker.core.request import LogRequest
from tracker.core.states import Reason, State
from tracker.functions import results, runner
from tracker.functions.calls import Outcome
from tracker.functions.results import Recorded
from tracker.hosts.base import HostDownError
from tracker.hosts.operations import Outcomes
from tracker.jobfiles.wrapper import AttemptFiles
from tracker.logs.log_files import Logs, read_each
from tracker.store import jobs
from tracker.system.files import describe

_LOG_CHARACTERS = 4096
_LOG_LINES = 20
_JOBS_AT_ONCE = 64
_LONGEST_OUTAGE = timedelta(minutes=10)


@dataclass(frozen=True)
class Ending:
    """An ending is what can be seen just now of a job that has ended."""

    job: Job
    recorded: Recorded
    patience: timedelta = timedelta(0)
    """It is worth looking again for this long, because more of the results may show up."""
    problem: str | None = None
    """This says why the results cannot be read."""
    log: str = ""

    def outcome(self, call: int) -> Outcome:
        """Return the outcome of one of the job's calls, which are numbered from 0."""
        job, records = self.job, self.recorded.records
        if call < len(records) and not _has_failed_afterwards(job):
            return records[call].load(job)
        if self.problem:
            message = f"the results of job {job.id} cannot be read: {self.problem}"
        elif job.state is State.FINISHED:
            message = (
                f"job {job.id} finished, but left no complete result; "
                f"`tracker rerun --finished {job.id}` runs it again"
            )
        else:
            verb = "was cancelled" if job.state is State.CANCELLED else "failed"
            code = f" {job.exit_code}" if job.reason is Reason.EXIT_CODE else ""
            detail = f": {job.detail}" if job.detail else ""
            message = f"job {job.id} {verb} ({job.reason}{code}){detail}"
        log = f"\nIts log ends with:\n{self.log}" if self.log else ""
        return Outcome(error=CallError(message + log, job))


def of(context: Context, ended: Sequence[Job]) -> Iterator[Ending]:
    """Yield the ending of each job. The files of a cluster are fetched in batches."""
    by_cluster = defaultdict(list)
    for job in ended:
        by_cluster[job.cluster].append(job)
    for batch in (batch for own in by_cluster.values() for batch in chunks(own, _JOBS_AT_ONCE)):
        try:
            endings = _of_batch(context, batch)
        except HostDownError as error:
            endings = [Ending(job, Recorded(), _LONGEST_OUTAGE, str(error)) for job in batch]
        yield from endings


def _of_batch(context: Context, ended: Sequence[Job]) -> list[Ending]:
    with context.database.read() as connection:
        snapshots = jobs.get_many(connection, [job.id for job in ended])
    files = {it.id: context.files(it) for it in snapshots if _ended_in_an_attempt(it)}
    host, cluster = context.host_of(ended[0].cluster), context.clusters.get(ended[0].cluster)
    grace = cluster.settings.check_grace if cluster else timedelta(0)
    # An exit file is written after the results, and so must be looked for before them.
    exits = host.perform(it.exit_files for it in files.values())
    listings = host.perform(map(results.listing, files.values()))

    def look(job: Job) -> tuple[Recorded, timedelta, str | None]:
        if job.id not in files:
            return Recorded(), timedelta(0), None
        try:
            recorded = results.read(files[job.id], listings)
            is_late = _may_be_late(job, recorded, files[job.id], exits)
        except OSError as error:
            is_final = isinstance(error, PermissionError)
            return Recorded(), timedelta(0) if is_final else grace, describe(error)
        return recorded, grace if is_late else timedelta(0), None

    seen = {job.id: look(job) for job in ended}
    unexplained = [j for j in ended if _has_failed_afterwards(j) or not seen[j.id][0].is_complete]
    logs = _ends_of_logs(context, unexplained) if unexplained else {}
    return [Ending(job, *seen[job.id], logs.get(job.id, "")) for job in ended]


def _ended_in_an_attempt(job: JobSnapshot) -> bool:
    """Return False if the job ended while it waited for one. Any results are then out of date."""
    if job.latest is None or job.reason in (Reason.REJECTED, Reason.PREPARE_FAILED):
        return False
    return job.state is not State.CANCELLED or job.latest.outcome == State.CANCELLED.value


def _has_failed_afterwards(job: Job) -> bool:
    """Return whether the job failed although its calls returned, so that they do not count."""
    return job.reason is Reason.CHECK_FAILED


def _may_be_late(job: Job, recorded: Recorded, files: AttemptFiles, exits: Outcomes) -> bool:
    """Return whether the runner may have written more than a shared file system shows so far."""
    has_failed = job.reason is Reason.EXIT_CODE and job.exit_code == runner.FAILURE_STATUS
    if recorded.is_complete or not (job.state is State.FINISHED or has_failed):
        return False
    shows_the_end = any(file.status is not None for file in files.exits(exits))
    return not (shows_the_end and (recorded.is_partial or (has_failed and not recorded.exists)))


def _ends_of_logs(context: Context, ended: Sequence[Job]) -> dict[int, str]:
    """Return the last lines of each job's errors, which by default are in its output."""
    texts = read_each(Logs(context), ended, LogRequest(tail=_LOG_LINES, only="error"))
    return {
        job.id: text[-_LOG_CHARACTERS:].rstrip()
        for job, (text, _) in zip(ended, texts, strict=True)
    }
