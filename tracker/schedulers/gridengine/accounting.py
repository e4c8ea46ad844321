"""This module parses qacct's output, and turns the runs that it describes into records."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby

from tracker.core.arrays import of_task
from tracker.core.records import Allocation, Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.core.usage import Usage
from tracker.schedulers.commands import trusted, unreadable
from tracker.schedulers.exit_status import SIGNAL_BASE, with_exit_code, with_signal
from tracker.schedulers.gridengine import values
from tracker.schedulers.gridengine.listings import WARNING
from tracker.schedulers.gridengine.records import payer
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.system.shell import Result

Run = Mapping[str, str]
"""A `Run` has the fields of one record in qacct's output."""

RESERVED_STATUSES = (99, 100)
"""Grid Engine runs a job again that exits with 99, and puts one in error that exits with 100."""

_AFTER_THE_JOB = (0, 12, 13, 14, 15, 16, 100)
"""With these values of `failed`, the exit status is the job's own."""
_KILLED = 100
_REQUEUED = (24, 25, 30)
_SOME_LIMIT = 37
_FAILURES = {
    **dict.fromkeys((18, 19, 21, 22), Reason.NODE_FAILURE),
    **dict.fromkeys((44, 45), Reason.TIMEOUT),  # Only Altair has the codes from 44 on.
    **dict.fromkeys((46, 47), Reason.OUT_OF_MEMORY),
}
_NOTHING_FOUND = re.compile(r"^(error: )?(job (id|name) |Job-array tasks ).* not found", re.M)
_NO_FILE = re.compile(r"accounting\S*: No such file|no jobs running since startup")
_NUMBER = re.compile(r"^jobnumber +(\d+)", re.MULTILINE)
_NEEDED = {"owner", "qsub_time", "failed", "exit_status", "maxvmem"}
"""A record without one of these fields was cut short."""


def has_no_file(result: Result) -> bool:
    """Return whether qacct lacks its file, as on a host that does not mount it, or a new cell."""
    return "jobnumber" not in result.stdout and bool(_NO_FILE.search(result.stderr + result.stdout))


def parse(result: Result, numbers: Container[str]) -> dict[str, list[Run]]:
    """Return the runs of the jobs with these numbers, in order, by native id."""
    if has_no_file(result) or (result.status == 1 and _NOTHING_FOUND.search(result.stderr)):
        return {}
    text, found = trusted(result, WARNING), defaultdict[str, list[Run]](list)
    first, *blocks = re.split(r"^={20,}$", text, flags=re.MULTILINE)
    if first.strip() and not blocks:
        raise unreadable("qacct", text)
    for block in blocks:
        if (number := _NUMBER.search(block)) and number[1] in numbers:
            pairs = (line.partition(" ") for line in reversed(block.splitlines()))
            run = {name: value.strip() for name, _, value in pairs}
            if not run.keys() >= _NEEDED:
                raise unreadable("qacct", block)
            found[of_task(number[1], values.whole_number(run.get("taskid")) or None)].append(run)
    return found


def of_one_job(runs: Sequence[Run], since: datetime | None) -> list[Run]:
    """Return the runs of just one of the jobs that have had an id.

    That is the one that was submitted closest to `since`, or else the latest.
    """
    jobs = [list(same) for _, same in groupby(_with_submit_times(runs), lambda pair: pair[0])]
    if since and len(jobs) > 1:
        jobs.sort(key=lambda job: -abs((job[0][0] or since) - since))
    return [run for _, run in jobs[-1]] if jobs else []


def records(
    runs: Sequence[Run], user: str, site: GridEngineSettings, *, is_wrapped: bool
) -> Iterator[SchedulerRecord]:
    """Yield a record for each time that a job was started, in order.

    A parallel job may also have a run for each of its parts, before its own.
    """
    parts: list[Run] = []
    for position, run in enumerate(runs):
        if _is_a_part(run, runs[position + 1 :]):
            parts.append(run)
        # A job that could not start stays in the queue, so that is no verdict.
        elif values.time(run.get("start_time")) or (not is_wrapped and run is runs[-1]):
            record = _record(run, user)._replace(usage=_usage(run, parts, site))
            yield _with_outcome(record, run, is_wrapped=is_wrapped)
            parts = []


def is_parallel(run: Run) -> bool:
    return run.get("granted_pe", "NONE") != "NONE"


def _with_submit_times(runs: Sequence[Run]) -> list[tuple[datetime | None, Run]]:
    """Pair each run with its job's submit time. A part may lack that, but precedes its job."""
    pairs, submitted_at = [], None
    for run in reversed(runs):
        submitted_at = values.time(run["qsub_time"]) or submitted_at
        pairs.append((submitted_at, run))
    return pairs[::-1]


def _is_a_part(run: Run, later: Sequence[Run]) -> bool:
    if "pe_taskid" in run or not is_parallel(run):
        return run.get("pe_taskid", "NONE") != "NONE"
    began = values.time(run.get("start_time"))
    starts = filter(None, (values.time(other.get("start_time")) for other in later))
    return began is not None and any(start <= began for start in starts)


def _record(run: Run, user: str) -> SchedulerRecord:
    return SchedulerRecord(
        of_task(run["jobnumber"], values.whole_number(run.get("taskid")) or None),
        Phase.FAILED,
        f"failed {' '.join(run['failed'].split())}, exit_status {run['exit_status']}".removeprefix(
            "failed 0, "
        ),
        uid=None if run["owner"] == user else run["owner"],
        hosts=run.get("hostname"),
        time_limit_seconds=values.time_limit(_requests(run).get("h_rt")),
        queued_at=values.time(run["qsub_time"]),
        started_at=values.time(run.get("start_time")),
        ended_at=values.time(run.get("end_time")),
        allocation=Allocation(
            project=payer(run.get("account"), run.get("project")),
            cpus=values.whole_number(run.get("slots")),
            partition=run.get("qname"),
        ),
    )


def _with_outcome(record: SchedulerRecord, run: Run, *, is_wrapped: bool) -> SchedulerRecord:
    failed, status = (values.whole_number(run[name]) for name in ("failed", "exit_status"))
    if run.get("deleted_by", "NONE") != "NONE":
        return record._replace(phase=Phase.CANCELLED, detail=f"deleted by {run['deleted_by']}")
    if failed is None or status is None:
        return record._replace(phase=Phase.UNKNOWN)
    if failed in _REQUEUED:  # The record of a later run may be still to come.
        return record._replace(phase=Phase.QUEUED)
    was_killed = failed == _KILLED and status > SIGNAL_BASE
    limit = _limit_reached(run) if was_killed or failed == _SOME_LIMIT else None
    if limit or failed == _SOME_LIMIT:
        # A limit that the job did not ask for is its queue's, which is most often one of time.
        return record._replace(reason=limit or Reason.TIMEOUT)
    if failed not in _AFTER_THE_JOB or (failed == _KILLED and not status):
        return record._replace(reason=_FAILURES.get(failed, Reason.SCHEDULER))
    if "deleted_by" not in run:
        record = record._replace(cancel_warning="USR2")
    if was_killed:
        return with_signal(record, status, record.detail)
    if is_wrapped and status - SIGNAL_BASE in RESERVED_STATUSES:
        code = status - SIGNAL_BASE
        record = record._replace(exit_code_caveat=f"or {status}, which looks the same")
        return with_exit_code(record, code, f"exit_status {status}, which stands for {code}")
    return with_exit_code(record, status, record.detail)


def _limit_reached(run: Run) -> Reason | None:
    """Return which of the limits that a job asked for it has used up, since qacct does not say."""
    requests, slots = _requests(run), values.whole_number(run.get("slots")) or 1
    lasted = values.seconds(run.get("ru_wallclock")) or 0
    limits = filter(None, (values.time_limit(requests.get(name)) for name in ("h_rt", "s_rt")))
    if any(lasted >= limit for limit in limits):
        return Reason.TIMEOUT
    memory = values.size(requests.get("h_vmem"))
    if memory and (values.size(run["maxvmem"]) or 0) >= memory * slots:
        return Reason.OUT_OF_MEMORY
    return None


def _requests(run: Run) -> dict[str, str | None]:
    """Return the hard requests in a category such as `-l h_rt=100,h_vmem=1G -pe smp 2`."""
    found = re.search(r"(?:^| )-l (\S+)", run.get("category", "").partition("-soft")[0])
    return values.pairs(found[1]) if found else {}


def _usage(run: Run, parts: Sequence[Run], site: GridEngineSettings) -> Usage:
    requests, slots = _requests(run), values.whole_number(run.get("slots")) or 1
    memory = values.size(requests.get(site.memory_resource))
    memory = memory and memory * (slots if site.memory_per_slot else 1)
    gpus = values.whole_number(requests.get(site.gpu_resource))
    gpus = gpus and gpus * (slots if site.gpus_per_slot else 1)
    times = [values.seconds(it.get("cpu")) for it in (run, *parts)]
    return Usage(
        run_seconds=values.seconds(run.get("ru_wallclock")),
        cpu_seconds=None if times[0] is None else sum(filter(None, times)),
        max_rss_bytes=sum(map(_peak_memory, (run, *parts))) or None,
        cpus=slots,
        gpus=gpus,
        memory_bytes=memory,
        requested_gpus=gpus,
        requested_memory_bytes=memory,
    )


def _peak_memory(run: Run) -> int:
    """Return the larger of the sampled peak of all the processes, and that of the largest one.

    `ru_maxrss` counts kilobytes, but Son of Grid Engine gives it a unit as if it counted bytes.
    """
    largest = (values.size(run.get("ru_maxrss")) or 0) * 1024
    return max(largest, values.size(run.get("maxrss")) or 0)
