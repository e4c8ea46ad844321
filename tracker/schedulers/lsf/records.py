"""This module turns a row of bjobs or bhist into a record, or into a job to adopt."""

import re
from datetime import datetime
from pathlib import PurePath

from tracker.core.arrays import of_task
from tracker.core.records import AdoptableJob, Allocation, Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.core.usage import Usage
from tracker.hosts.base import User
from tracker.jobfiles.output_patterns import literal
from tracker.jobfiles.wrapper import TASK_TOKEN, TOKEN_PREFIX
from tracker.schedulers.exit_status import with_exit_code, with_signal
from tracker.schedulers.lsf import values
from tracker.schedulers.lsf.bjobs import Row

STATES = {
    **dict.fromkeys(["PEND", "PROV", "WAIT"], Phase.QUEUED),
    "PSUSP": Phase.HELD,
    "RUN": Phase.RUNNING,
    **dict.fromkeys(["USUSP", "SSUSP"], Phase.SUSPENDED),
    **dict.fromkeys(["DONE", "PDONE"], Phase.COMPLETED),
    "EXIT": Phase.FAILED,
    # The job's host does not answer, so the job may still be running.
    **dict.fromkeys(["UNKWN", "ZOMBI"], Phase.UNKNOWN),
}
TERMINATIONS: dict[str, tuple[Phase, Reason | None]] = {
    f"TERM_{name}": (phase, reason)
    for phase, reason, names in (
        (Phase.FAILED, Reason.TIMEOUT, ("RUNLIMIT", "CPULIMIT", "DEADLINE")),
        (Phase.FAILED, Reason.OUT_OF_MEMORY, ("MEMLIMIT", "SWAP")),
        (Phase.FAILED, Reason.PREEMPTED, ("PREEMPT", "RC")),
        (Phase.FAILED, Reason.NODE_FAILURE, ("ZOMBIE", "REMOVE_HUNG_JOB")),
        (Phase.FAILED, Reason.SIGNAL, ("EXTERNAL_SIGNAL",)),
        (Phase.CANCELLED, None, ("OWNER", "ADMIN", "FORCE_OWNER", "FORCE_ADMIN", "BUCKET_KILL")),
        (Phase.ENDING, None, ("REQUEUE_OWNER", "REQUEUE_ADMIN", "REQUEUE_RC", "OTHER")),
    )
    for name in names
}
"""Any other reason is a failure that the scheduler caused."""

_TOKEN = re.compile(rf"{TOKEN_PREFIX}({TASK_TOKEN})")
_SILENT_HOST = {
    "UNKWN": "its host does not answer",
    "ZOMBI": "killed, but its host does not answer",
}


def record(row: Row, user: str, now: datetime) -> SchedulerRecord:
    phase, index = STATES.get(row["STAT"], Phase.UNKNOWN), int(row["JOBINDEX"] or 0) or None
    token = _TOKEN.search(row["JOB_DESCRIPTION"])
    is_waiting = phase in (Phase.QUEUED, Phase.HELD)
    why = " ".join(row["PEND_REASON"].split()).rstrip(";") if is_waiting else ""
    limit = values.seconds(row["RUNTIMELIMIT"], unit=60)
    is_rough = values.lacks_seconds(row["SUBMIT_TIME"])
    found = SchedulerRecord(
        native_id=of_task(row["JOBID"], index),
        phase=phase,
        detail=": ".join(filter(None, (row["STAT"], _SILENT_HOST.get(row["STAT"], why)))),
        token=of_task(token[1], index) if token else None,
        has_exclusive_token=True,
        uid=None if row["USER"] == user else row["USER"],
        time_limit_seconds=round(limit) if limit else None,
        # For a job of its own, the tracker knows a better time than one without seconds.
        queued_at=None if token and is_rough else values.moment(row["SUBMIT_TIME"], now),
        has_rough_times=is_rough,
    )
    if phase is Phase.HELD:
        return found._replace(reason=Reason.SCHEDULER if "admin" in why.lower() else Reason.USER)
    if is_waiting:  # Its start time would be an estimate.
        return found._replace(phase=Phase.IMPOSSIBLE) if can_never_start(why) else found
    if started_at := values.moment(row["START_TIME"], now):
        found = found._replace(
            started_at=started_at,
            hosts=",".join(values.hosts(row["EXEC_HOST"])) or None,
            allocation=Allocation(
                project=row["PROJ_NAME"] or None,
                cpus=values.count(row["NALLOC_SLOT"]),
                partition=row["QUEUE"] or None,
            ),
        )
    return _ended(found, row, now) if phase.final else found


def can_never_start(detail: str) -> bool:
    return "invalid or never satisfied" in detail


def adoptable_job(row: Row, user: User, now: datetime) -> AdoptableJob:
    found = record(row, user.name, now)
    # bjobs abbreviates the owner's home, which is known only for our own user.
    home = user.home if found.uid is None else "$HOME"
    workdir = re.sub(r"^\$HOME\b", lambda _: home, row["EXEC_CWD"] or row["SUB_CWD"])
    name = row["OUTPUT_FILE"].replace("%J", row["JOBID"]).replace("%I", row["JOBINDEX"] or "0")
    output = PurePath(workdir, name)
    return AdoptableJob(
        records=(found,),
        in_queue=not found.phase.final,
        name=row["JOB_NAME"].removesuffix(f"[{row['JOBINDEX']}]"),
        owner=row["USER"],
        workdir=workdir if workdir.startswith("/") else "/",
        output=literal(str(output)) if name and output.is_absolute() else None,
    )


def _ended(found: SchedulerRecord, row: Row, now: datetime) -> SchedulerRecord:
    """Add the verdict. A reason outweighs the state, since a job that is killed may exit with 0."""
    found = found._replace(
        ended_at=values.moment(row["FINISH_TIME"], now),
        usage=_usage(found, row) if found.started_at else None,
    )
    code, signal = values.count(row["EXIT_CODE"]), values.count(row["SIGNAL"])
    termination = re.match(r"TERM_(?!UNKNOWN)\w+", row["EXIT_REASON"])
    if termination:
        phase, reason = TERMINATIONS.get(termination[0], (Phase.FAILED, Reason.SCHEDULER))
        if signal and not code:
            code = with_signal(found, signal, "").exit_code
        code = code if phase is Phase.FAILED else None
        return found._replace(phase=phase, reason=reason, exit_code=code, detail=row["EXIT_REASON"])
    if found.phase is Phase.COMPLETED:  # A site may count other codes than 0 as a success.
        return found._replace(exit_code=code or 0, cancel_warning="INT")
    if code:
        return with_exit_code(found, code, found.detail)
    if signal:
        return with_signal(found, signal, found.detail)
    return found._replace(reason=Reason.LOST, detail="EXIT, with no exit code and no reason")


def _usage(found: SchedulerRecord, row: Row) -> Usage:
    return Usage(
        run_seconds=values.seconds(row["RUN_TIME"]),
        cpu_seconds=values.seconds(row["CPU_USED"]),
        max_rss_bytes=values.size(row["MAX_MEM"]) or None,  # It is 0 until the first sample.
        nodes=len(values.hosts(row["EXEC_HOST"])) or None,
        cpus=values.count(row["NALLOC_SLOT"]) or None,
        time_limit_seconds=found.time_limit_seconds,
    )
