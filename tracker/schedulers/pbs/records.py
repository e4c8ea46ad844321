"""From a job's attributes to what they mean."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from tracker.core.arrays import whole_of
from tracker.core.records import AdoptableJob, Allocation, Phase, SchedulerRecord
from tracker.core.states import Reason, Sharing
from tracker.jobfiles import output_patterns, wrapper
from tracker.schedulers.exit_status import SIGNAL_BASE, with_exit_code, with_signal
from tracker.schedulers.pbs.output import Attributes
from tracker.system.processes import user_name

STATES = {
    "Q": Phase.QUEUED,
    "W": Phase.QUEUED,
    "T": Phase.QUEUED,
    "H": Phase.HELD,
    "R": Phase.RUNNING,
    "B": Phase.RUNNING,
    "S": Phase.SUSPENDED,
    "U": Phase.SUSPENDED,
    "E": Phase.ENDING,
    "M": Phase.UNKNOWN,  # Another server has it.
    "F": Phase.FAILED,  # Until there is evidence of anything better.
    "X": Phase.FAILED,
}
FAILURES = {
    -4: (Reason.NODE_FAILURE, "its node was restarted"),
    -5: (Reason.NODE_FAILURE, "its node was restarted"),
    -6: (Reason.NODE_FAILURE, "its node was restarted"),
    -14: (Reason.NODE_FAILURE, "one of its nodes failed"),
    -20: (Reason.NODE_FAILURE, "its first node failed"),
    -24: (Reason.SCHEDULER, "ncpus exceeded"),
    -25: (Reason.SCHEDULER, "ncpus exceeded"),
    -26: (Reason.OUT_OF_MEMORY, "vmem exceeded"),
    -27: (Reason.OUT_OF_MEMORY, "mem exceeded"),
    -28: (Reason.TIMEOUT, "cput exceeded"),
    -29: (Reason.TIMEOUT, "walltime exceeded"),
    -30: (Reason.NODE_FAILURE, "one of its nodes did not join"),
}
"""By `Exit_status`. Any other below zero is a launch that failed, or a hook's doing."""

TOKEN_VARIABLE = "TRACKER_TOKEN"

_TOKEN = re.compile(rf"\b{TOKEN_VARIABLE}=({wrapper.TASK_TOKEN})\b")
_AWAITS_DEPENDENCY, _DELETED, _FINISHED, _FAILED = "22", "91", "92", "93"  # Substates.
_SIGNALLED = 256
_LONGEST_COMMENT = 300
_NO_PROJECT = "_pbs_project_default"
_OUR_NAME = user_name()


def record(native_id: str, job: Attributes, realm: str = "") -> SchedulerRecord:
    state = job["job_state"]
    phase = STATES.get(state, Phase.UNKNOWN)
    if state == "M" and job.get("substate") == _FINISHED:
        phase = Phase.FAILED
    waiting = phase in (Phase.QUEUED, Phase.HELD)
    started_at = None if waiting else _time(job.get("stime"))
    runs = _number(job.get("run_count")) or 0  # It counts each run from its start.
    in_a_run = started_at is not None or not (waiting or phase.final)
    found = SchedulerRecord(
        native_id,
        phase,
        detail=state if phase is Phase.RUNNING else _detail(state, job.get("comment")),
        realm=realm,
        token=_token(job),
        uid=None if _owner(job) == _OUR_NAME else _owner(job),
        restarts=max(runs - 1, 0) if in_a_run else runs,
        hosts=_hosts(job) if started_at else None,
        time_limit_seconds=_seconds(job.get("Resource_List.walltime")),
        queued_at=_time(job.get("ctime")),  # `qtime` moves with each change of queue.
        started_at=started_at,
        ended_at=_time(job.get("obittime", job.get("mtime"))) if phase.final else None,
        allocation=_allocation(job) if started_at else None,
    )
    if waiting:
        return _refine_waiting(found, job)
    return _with_outcome(found, job) if phase.final else found


def adoptable_job(native_id: str, job: Attributes) -> AdoptableJob:
    found = record(native_id, job)
    path = job.get("Output_Path", "").partition(":")[2]
    return AdoptableJob(
        records=(found,),
        in_queue=not found.phase.final,
        name=job.get("Job_Name", ""),
        owner=_owner(job),
        workdir=job.get("Variable_List.PBS_O_WORKDIR") or job.get("jobdir") or "/",
        output=_output(native_id, path),
    )


def _refine_waiting(found: SchedulerRecord, job: Attributes) -> SchedulerRecord:
    """The user's hold comes first whatever the state: it may be the handshake's, and due to go."""
    holds = job.get("Hold_Types", "n")
    if "u" in holds:
        return found._replace(phase=Phase.HELD, reason=Reason.USER)
    if holds == "s" and job.get("substate") == _AWAITS_DEPENDENCY:
        return found._replace(phase=Phase.QUEUED, detail="H (waiting for a dependency)")
    return found._replace(reason=Reason.SCHEDULER) if found.phase is Phase.HELD else found


def _with_outcome(found: SchedulerRecord, job: Attributes) -> SchedulerRecord:
    substate, status = job.get("substate"), _number(job.get("Exit_status"))
    # Of a subjob that it no longer has, the server makes up a record from the array's.
    if job["job_state"] == "M" or job.get("comment") == "Subjob finished":
        return found._replace(reason=Reason.LOST, started_at=None, hosts=None)
    if substate == _DELETED:
        return found._replace(phase=Phase.CANCELLED)
    if status is None:
        return _without_status(found, failed=substate == _FAILED)
    if "[]" in found.native_id and (status or substate == _FAILED):
        return found._replace(reason=Reason.EXIT_CODE, detail="F (not every subjob succeeded)")
    return _with_status(found, status, job)


def _without_status(found: SchedulerRecord, *, failed: bool) -> SchedulerRecord:
    if found.started_at:
        return found._replace(reason=Reason.NODE_FAILURE if failed else Reason.LOST)
    if failed:
        return found._replace(reason=Reason.SCHEDULER)
    why = "removed before it ran, as when a dependency cannot be met"
    return found._replace(phase=Phase.CANCELLED, detail=f"{found.detail}: {why}")


def _with_status(found: SchedulerRecord, status: int, job: Attributes) -> SchedulerRecord:
    def detail(why: str | None = None) -> str:
        text = f"Exit_status {status}: {why}" if why else f"Exit_status {status}"
        return _detail(job["job_state"], text)

    if status < 0:
        reason, why = FAILURES.get(status, (Reason.SCHEDULER, job.get("comment")))
        return found._replace(reason=reason, detail=detail(why))
    if status > SIGNAL_BASE:
        # Before 22.05, a job that is stopped at its time limit shows only the signal.
        used, limit = _seconds(job.get("resources_used.walltime")), found.time_limit_seconds
        if used and limit and used >= limit:
            return found._replace(reason=Reason.TIMEOUT, detail=detail("walltime exceeded"))
    if status > _SIGNALLED:
        signal = status % SIGNAL_BASE  # A core dump sets one more bit.
        return with_signal(found, signal, detail(f"signal {signal}"))
    return with_exit_code(found, status, detail())


def _allocation(job: Attributes) -> Allocation:
    project = job.get("project", _NO_PROJECT)
    place = set(job.get("Resource_List.place", "").split(":"))
    return Allocation(
        project=job.get("Account_Name") or (None if project == _NO_PROJECT else project),
        cpus=_number(job.get("Resource_List.ncpus"), digits=9),
        gpus=_number(job.get("Resource_List.ngpus"), digits=9),
        partition=job.get("queue"),
        sharing=Sharing.EXCLUSIVE if place & {"excl", "exclhost"} else None,
    )


def _token(job: Attributes) -> str | None:
    """The variable alone proves nothing: a job hands it on to any that it submits with `-V`."""
    if given := _TOKEN.search(job.get("Submit_arguments", "")):
        return given[1]
    token = job.get(f"Variable_List.{TOKEN_VARIABLE}")
    return token if token and whole_of(token) in job.get("Output_Path", "") else None


def _output(native_id: str, path: str) -> str | None:
    """A whole array has no one file."""
    index = native_id.partition("[")[2].partition("]")[0]
    if not path or "[]" in native_id:
        return None
    return output_patterns.literal(path.replace("^array_index^", index))


def _owner(job: Attributes) -> str:
    return job["Job_Owner"].partition("@")[0]


def _hosts(job: Attributes) -> str | None:
    """From `n1/0*16+n2/0*16`."""
    names = (chunk.partition("/")[0] for chunk in job.get("exec_host", "").split("+"))
    return ",".join(dict.fromkeys(names)) or None


def _detail(state: str, comment: str | None) -> str:
    return f"{state} ({comment[:_LONGEST_COMMENT]})" if comment else state


def _number(text: str | None, digits: int = 5) -> int | None:
    return int(text) if text and re.fullmatch(rf"-?[0-9]{{1,{digits}}}", text) else None


def _seconds(text: str | None) -> int | None:
    match = re.fullmatch(r"([0-9]{1,5}):([0-9]{2}):([0-9]{2})", text or "")
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3]) if match else None


def _time(text: str | None) -> datetime | None:
    """From `Thu Jun 19 21:27:51 2025`, in the zone that qstat is run in. No locale is consulted."""
    try:
        time = parsedate_to_datetime(text or "").replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    return time if time.timestamp() > 0 else None
