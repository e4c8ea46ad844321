"""This module parses the output of squeue and sacct into records.

It reads delimited text, because no JSON schema is common to all the supported releases.
"""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from tracker.core.arrays import Array, of_task
from tracker.core.records import Allocation, Phase, SchedulerRecord
from tracker.core.states import Reason, Sharing
from tracker.core.units import parse_memory, parse_time_limit
from tracker.jobfiles import wrapper
from tracker.schedulers.commands import unreadable
from tracker.schedulers.exit_status import with_signal

STATES: dict[str, tuple[Phase, Reason | None]] = {
    "PENDING": (Phase.QUEUED, None),
    "CONFIGURING": (Phase.QUEUED, None),
    "EXPEDITING": (Phase.QUEUED, None),
    "REQUEUED": (Phase.QUEUED, None),
    "REQUEUE_FED": (Phase.QUEUED, None),
    "REQUEUE_HOLD": (Phase.HELD, Reason.SCHEDULER),
    "RESV_DEL_HOLD": (Phase.HELD, Reason.SCHEDULER),
    "SPECIAL_EXIT": (Phase.HELD, Reason.SCHEDULER),
    "RUNNING": (Phase.RUNNING, None),
    "RESIZING": (Phase.RUNNING, None),
    "SIGNALING": (Phase.RUNNING, None),
    "SUSPENDED": (Phase.SUSPENDED, None),
    "STOPPED": (Phase.SUSPENDED, None),
    "COMPLETING": (Phase.ENDING, None),
    "STAGE_OUT": (Phase.ENDING, None),
    "NODE_FAIL": (Phase.INTERRUPTED, Reason.NODE_FAILURE),
    "PREEMPTED": (Phase.INTERRUPTED, Reason.PREEMPTED),
    "COMPLETED": (Phase.COMPLETED, None),
    "CANCELLED": (Phase.CANCELLED, None),
    "FAILED": (Phase.FAILED, Reason.EXIT_CODE),
    "TIMEOUT": (Phase.FAILED, Reason.TIMEOUT),
    "DEADLINE": (Phase.FAILED, Reason.TIMEOUT),
    "OUT_OF_MEMORY": (Phase.FAILED, Reason.OUT_OF_MEMORY),
    "BOOT_FAIL": (Phase.FAILED, Reason.NODE_FAILURE),
    "REVOKED": (Phase.UNKNOWN, None),  # Another cluster of the federation runs it.
}

_SHARING = {"NO": Sharing.EXCLUSIVE, "USER": Sharing.USER}
"""This table translates `OverSubscribe`. Any other value lets other users' jobs share the node."""

SEPARATOR = "\x1f"

# Free text comes last, because it may contain anything, even a separator.
QUEUE_FIELDS = (
    *("JobArrayID", "State", "exit_code", "RestartCnt", "PriorityLong", "SubmitTime", "StartTime"),
    *("EndTime", "TimeLimit", "Cluster", "UserID", "NodeList", "Reason"),
    *("JobID", "OverSubscribe", "tres-alloc", "Partition", "Account", "Command", "Comment"),
)
ACCOUNTING_FIELDS = (
    *("JobID", "State", "ExitCode", "Submit", "Start", "End", "UID", "NodeList"),
    *("Timelimit", "JobIDRaw", "AllocTRES", "Partition", "Account", "Comment", "SubmitLine"),
)

ROW_START = re.compile(rf"\d[^{SEPARATOR}\s]*{SEPARATOR}[A-Z?]")
_COMMENT = re.compile(rf".*{wrapper.TOKEN_PREFIX}({wrapper.TASK_TOKEN})\b", re.DOTALL)
PRIORITY_PREFIX = ",priority="
"""This follows the token in a comment, to remember a `--priority` that the hold has replaced."""
_WAITS_FOR_ANOTHER_PARTITION = (
    "PENDING (it does not fit one of its partitions, and waits for another)"
)
_STATUS = re.compile(r"(\d{1,10})(?::(\d{1,3}))?", re.ASCII)
_WAITING = (Phase.QUEUED, Phase.HELD, Phase.IMPOSSIBLE)
_OVER = (Phase.COMPLETED, Phase.FAILED, Phase.CANCELLED, Phase.INTERRUPTED)
_NO_HOSTS = ("", "None assigned", "(null)")
_STANDS_FOR_UNLIMITED = 365 * 86400
"""Slurm may give this limit to a job that has none, when it starts the job."""
_LAUNCH_FAILURE = 53
"""Slurm reports this number as the signal when it cannot open a job's output file.

It is not a real signal, but the low bits of Slurm's error code.
"""


def queue_format(terminator: str) -> str:
    """Return the value of `squeue --Format`. A colon with no width keeps a field from being cut."""
    return f":{SEPARATOR},".join(QUEUE_FIELDS) + f":{terminator}"


def rows_of(program: str, text: str, terminator: str) -> Iterator[str]:
    """Yield each row of a command's output, without its terminator.

    Raise `QueryFailedError` if text follows the last terminator, as it does when the output was cut
    short or is not rows at all.
    """
    ending, start = f"{terminator}\n", 0
    while (end := text.find(ending, start)) >= 0:
        yield text[start:end]
        start = end + len(ending)
    if text[start:].strip():
        raise unreadable(program, text[start:])


def queue_row(row: str, own_uid: str, *, named_realm: bool) -> SchedulerRecord | None:
    """Parse one row of squeue. Return None for a later component of a heterogeneous job."""
    fields = row.split(SEPARATOR, len(QUEUE_FIELDS) - 2)
    if len(fields) < len(QUEUE_FIELDS) - 1 or not ROW_START.match(row):
        raise unreadable("squeue", row)
    job, state, status, restarts, priority, submit, start, end, limit, cluster = fields[:10]
    uid, hosts, why, own_id, oversubscribe, tres, partition, account, free_text = fields[10:]
    native_id = native_id_in(job)
    if native_id is None:
        return None
    phase, reason, detail = _status(state, why, priority == "0")
    began = _has_begun(phase, hosts)
    sharing = _SHARING.get(oversubscribe, Sharing.SHARED)
    record = SchedulerRecord(
        native_id,
        phase,
        detail,
        reason,
        realm=cluster if named_realm else "",
        token=_token(free_text, native_id),
        uid=None if uid == own_uid else uid,
        restarts=_number(restarts, digits=5),
        exit_code=0 if phase is Phase.COMPLETED else None,
        hosts=hosts if began else None,
        time_limit_seconds=parse_limit(limit),
        queued_at=parse_time(submit),
        started_at=parse_time(start) if began else None,
        ended_at=parse_time(end) if phase in _OVER else None,
        allocation=_given(native_id, own_id, tres, partition, account, sharing) if began else None,
        may_inherit_token=wrapper.LINK_SUFFIX in free_text and not _COMMENT.match(free_text),
    )
    return _with_failure(record, status) if reason is Reason.EXIT_CODE else record


def parse_accounting(text: str, own_uid: str) -> list[SchedulerRecord]:
    """Parse the output of `sacct --parsable`, which ends each row with a separator."""
    rows: list[str] = []
    for piece in rows_of("sacct", text, SEPARATOR):
        if ROW_START.match(piece) and piece.count(SEPARATOR) >= len(ACCOUNTING_FIELDS) - 2:
            rows.append(piece)
        elif rows:
            # The previous row's free text contained what looks like the end of a row.
            rows[-1] += piece
        else:
            raise unreadable("sacct", piece)
    return with_ranges_expanded([r for row in rows if (r := accounting_row(row, own_uid))])


def accounting_row(row: str, own_uid: str) -> SchedulerRecord | None:
    """Parse one row of sacct.

    Return None for a resize, and for a later component of a heterogeneous job.
    """
    fields = row.split(SEPARATOR, len(ACCOUNTING_FIELDS) - 2)
    if len(fields) < len(ACCOUNTING_FIELDS) - 1 or not ROW_START.match(row):
        raise unreadable("sacct", row)
    job, state, status, submit, start, end, uid, hosts, *more = fields
    limit, own_id, tres, partition, account, free_text = more
    native_id = native_id_in(job)
    # A resize closes one row and opens another, within the same run.
    if native_id is None or state == "RESIZING":
        return None
    phase, reason, detail = _status(state, "", False)
    began = _has_begun(phase, hosts)
    record = SchedulerRecord(
        native_id,
        phase,
        detail,
        reason,
        token=_token(free_text, native_id),
        uid=None if uid == own_uid else uid,
        exit_code=0 if phase is Phase.COMPLETED else None,
        hosts=hosts if began else None,
        time_limit_seconds=parse_limit(limit),
        queued_at=parse_time(submit),
        started_at=parse_time(start) if began else None,
        ended_at=parse_time(end) if phase in _OVER else None,
        allocation=_given(native_id, own_id, tres, partition, account, None) if began else None,
    )
    record = _with_failure(record, status) if reason is Reason.EXIT_CODE else record
    if record.reason is Reason.EXIT_CODE and 0 < (code := record.exit_code or 0) < 128:
        caveat = f"or with {code + 128}, which sacct before 25.11 shows as {code}"
        return record._replace(exit_code_caveat=caveat)
    return record


def with_ranges_expanded(records: list[SchedulerRecord]) -> list[SchedulerRecord]:
    """Replace each record for a range of tasks with a record for each task.

    Tasks that never started share one row, such as `26_[2-3,7%2]`. A range that is still pending is
    dropped, because it may name tasks that have already left it.
    """
    single = [record for record in records if "[" not in record.native_id]
    known = {record.native_id for record in single}
    for record in records:
        array, bracket, indices = record.native_id.partition("_[")
        if bracket and record.phase.final:
            with suppress(ValueError):
                single += [
                    record._replace(
                        native_id=task, token=record.token and of_task(record.token, index)
                    )
                    for index in Array.parse(indices.removesuffix("]")).indices
                    if (task := of_task(array, index)) not in known
                ]
    return single


@lru_cache(maxsize=1024)
def _status(state: str, why: str, has_no_priority: bool) -> tuple[Phase, Reason | None, str]:
    """Return the phase, the reason and the detail for Slurm's state and its reason, `why`."""
    phase, reason = STATES.get(state.partition(" ")[0], (Phase.UNKNOWN, None))
    detail = state if why in ("", "None") or phase is Phase.CANCELLED else f"{state} ({why})"
    if state != "PENDING":
        return phase, reason, detail
    if why == "BadConstraints":
        # Slurm sets the priority to 0 once it has given up. Until then, the reason is about only
        # one of the job's partitions.
        if has_no_priority:
            return Phase.IMPOSSIBLE, None, detail
        return phase, None, _WAITS_FOR_ANOTHER_PARTITION
    if why in ("JobHeldAdmin", "JobHoldMaxRequeue") or "held" in why.split():
        return Phase.HELD, Reason.SCHEDULER, detail
    if why == "JobHeldUser" or has_no_priority:  # Slurm implements a hold as a priority of 0.
        return Phase.HELD, Reason.USER, detail
    return phase, None, detail


def _has_begun(phase: Phase, hosts: str) -> bool:
    """A waiting job's start is an estimate, and a job cancelled while waiting is given one too."""
    return hosts not in _NO_HOSTS and phase not in _WAITING


def _given(
    native_id: str, own_id: str, tres: str, partition: str, account: str, sharing: Sharing | None
) -> Allocation:
    """Return what a run was allocated. Before a run begins, these fields hold only the request."""
    allocation = _allocation(tres, partition, account, sharing)
    if "_" in native_id and _number(own_id, digits=10):
        return allocation._replace(own_id=own_id)
    return allocation


@lru_cache(maxsize=1024)
def _allocation(tres: str, partition: str, account: str, sharing: Sharing | None) -> Allocation:
    """Parse an allocation. `tres` is like `cpu=8,mem=4G,node=1,gres/gpu=2,gres/gpu:a100=2`."""
    amounts = split_tres(tres)
    return Allocation(
        project=None if account in ("", "(null)") else account,
        cpus=_number(amounts.get("cpu", ""), digits=9),
        gpus=_number(amounts.get("gres/gpu", ""), digits=9),
        partition=partition or None,
        sharing=sharing,
        memory_mb=_memory_per_node(amounts),
    )


def split_tres(tres: str) -> dict[str, str]:
    """Split a list of trackable resources into their amounts, by name."""
    return dict(item.partition("=")[::2] for item in tres.split(","))


def _memory_per_node(amounts: Mapping[str, str]) -> int | None:
    with suppress(ValueError):
        nodes = _number(amounts.get("node", ""), digits=9) or 1
        megabytes = math.ceil(parse_memory(amounts.get("mem", "")) / nodes)
        return megabytes if 0 < megabytes < 2**31 else None
    return None


def _with_failure(record: SchedulerRecord, status: str) -> SchedulerRecord:
    """Add the reason and the exit code to the record of a FAILED job."""
    code, signal = _parse_exit_status(status)
    if signal == _LAUNCH_FAILURE:
        detail = "FAILED (JobLaunchFailure): can the node reach the directory and the output file?"
        return record._replace(reason=Reason.SCHEDULER, detail=detail)
    if record.hosts is None:
        return record._replace(reason=Reason.REJECTED)
    if signal:
        return with_signal(record, signal, f"FAILED (signal {signal})")
    return record._replace(exit_code=code or None)


def _parse_exit_status(status: str) -> tuple[int, int]:
    """Return the exit code and the signal.

    The text is `code:signal`, or the raw wait status that squeue prints in 22.05.
    """
    match = _STATUS.fullmatch(status)
    if match is None:
        return 0, 0
    if match[2] is not None:
        return int(match[1]) & 0xFF, int(match[2]) & 0x7F
    return int(match[1]) >> 8 & 0xFF, int(match[1]) & 0x7F


def native_id_in(job: str) -> str | None:
    """Return the job's native id, or None for a later component of a heterogeneous job.

    Such a job is tracked by its first component, in which the script runs.
    """
    leader, plus, component = job.partition("+")
    return None if plus and component != "0" else leader


def _token(text: str, native_id: str) -> str | None:
    """Find the token in the comment, or else in the wrapper's path, and add a task's index."""
    match = _COMMENT.match(text) or wrapper.NAME.search(text)
    if match is None or "_" not in native_id:
        return match[1] if match else None
    return of_task(match[1], _number(native_id.partition("_")[2], digits=10))


def _number(text: str, digits: int) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) <= digits else None


@lru_cache(maxsize=4096)
def parse_time(text: str) -> datetime | None:
    """Parse epoch seconds. A local time gives None, as it is ambiguous for an hour a year."""
    seconds = _number(text, digits=10)
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


@lru_cache(maxsize=256)
def parse_limit(text: str) -> int | None:
    """Parse a time limit into seconds. A word such as `UNLIMITED` gives None."""
    try:
        seconds = int(parse_time_limit(text).total_seconds())
    except ValueError:
        return None
    return seconds if seconds not in (0, _STANDS_FOR_UNLIMITED) else None
