"""This module turns a PBS job's attributes into a record."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from tracker.core.arrays import of_task, whole_of
from tracker.core.records import AdoptableJob, Allocation, Phase, SchedulerRecord
from tracker.core.states import Reason, Sharing
from tracker.core.usage import Usage
from tracker.jobfiles import output_patterns, wrapper
from tracker.schedulers.exit_status import SIGNAL_BASE, with_exit_code, with_signal
from tracker.schedulers.pbs.output import Attributes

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
    "M": Phase.UNKNOWN,  # The job has moved to another server.
    "F": Phase.FAILED,  # An ended job counts as failed until its other attributes show otherwise.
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
"""This table explains negative values of `Exit_status`.

Any other negative value means that the launch failed, or that one of the site's PBS hooks ended the
job.
"""

TOKEN_VARIABLE = "TRACKER_TOKEN"

_TOKEN = re.compile(rf"\b{TOKEN_VARIABLE}=({wrapper.TASK_TOKEN})\b")
# These are values of a job's `substate`.
_AWAITS_DEPENDENCY, _DELETED, _FINISHED, _FAILED = "22", "91", "92", "93"
_NOT_TOLD = "?"
_SIGNALLED = 256
_LONGEST_COMMENT = 300
_NO_PROJECT = "_pbs_project_default"
_SIZE = re.compile(r"([0-9]{1,18})([kmgtp]?)([bw]?)")
_PREFIXES = ("", "k", "m", "g", "t", "p")
_DECIMAL = re.compile(r"[0-9]{1,12}(\.[0-9]{1,20})?")
_JOULES_PER_KWH = 3.6e6


def record(native_id: str, job: Attributes, user: str, realm: str = "") -> SchedulerRecord:
    state = job["job_state"]
    phase = STATES.get(state, Phase.UNKNOWN)
    if state == "M" and job.get("substate") == _FINISHED:
        phase = Phase.FAILED
    waiting = phase in (Phase.QUEUED, Phase.HELD)
    started_at = None if waiting else _time(job.get("stime"))
    runs = _number(job.get("run_count")) or 0  # PBS counts a run as soon as it starts.
    in_a_run = started_at is not None or not (waiting or phase.final)
    found = SchedulerRecord(
        native_id,
        phase,
        detail=state if phase is Phase.RUNNING else _detail(state, job.get("comment")),
        realm=realm,
        token=token_of(native_id, job),
        uid=None if _owner(job) == user else _owner(job),
        restarts=max(runs - 1, 0) if in_a_run else runs,
        hosts=_hosts(job) if started_at else None,
        time_limit_seconds=_seconds(job.get("Resource_List.walltime")),
        # `qtime` would change whenever the job moves to another queue.
        queued_at=_time(job.get("ctime")),
        started_at=started_at,
        ended_at=_time(job.get("obittime", job.get("mtime"))) if phase.final else None,
        allocation=_allocation(job) if started_at else None,
        usage=_usage(job) if started_at and phase.final and "[]" not in native_id else None,
    )
    if waiting:
        return _refine_waiting(found, job)
    return _with_outcome(found, job) if phase.final else found


def refused_job(message: str, user: str) -> Attributes:
    """Return attributes for a job that qstat would not describe. Its record changes no state."""
    return {"job_state": _NOT_TOLD, "Job_Owner": user, "comment": message}


def is_refused(job: Attributes) -> bool:
    """Return whether the attributes came from `refused_job`."""
    return job["job_state"] == _NOT_TOLD


def is_invented(job: Attributes) -> bool:
    """Return whether the server has made up an ended subjob's attributes from its array's."""
    return job.get("comment") == "Subjob finished"


def token_of(native_id: str, job: Attributes) -> str | None:
    """Return the job's token, which for a subjob ends in its index."""
    token, index = _token(job), _index(native_id)
    return of_task(token, int(index)) if token and index else token


def was_aborted_in_queue(job: Attributes) -> bool:
    """Return whether the server itself ended a job that had neither a run nor a dependency."""
    other_causes = job.keys() & {"Exit_status", "stime", "depend"}
    return job["job_state"] == "F" and job.get("substate") == _FINISHED and not other_causes


def adoptable_job(native_id: str, job: Attributes, user: str) -> AdoptableJob:
    found = record(native_id, job, user)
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
    """Return a waiting job's record with the kind of hold that it has.

    A user hold counts first, whatever the state, because it may be the handshake's hold, which the
    tracker must release.
    """
    holds = job.get("Hold_Types", "n")
    if "u" in holds:
        return found._replace(phase=Phase.HELD, reason=Reason.USER)
    if holds == "s" and job.get("substate") == _AWAITS_DEPENDENCY:
        return found._replace(phase=Phase.QUEUED, detail="H (waiting for a dependency)")
    return found._replace(reason=Reason.SCHEDULER) if found.phase is Phase.HELD else found


def _with_outcome(found: SchedulerRecord, job: Attributes) -> SchedulerRecord:
    """Add the verdict to the record of a job that has ended."""
    substate, status = job.get("substate"), _number(job.get("Exit_status"))
    if job["job_state"] == "M" or is_invented(job):
        return found._replace(reason=Reason.LOST, started_at=None, hosts=None)
    if substate == _DELETED:
        return found._replace(phase=Phase.CANCELLED)
    if status is None:
        return _without_status(found, failed=substate == _FAILED)
    if "[]" in found.native_id and (status or substate == _FAILED):
        return found._replace(reason=Reason.EXIT_CODE, detail="F (not every subjob succeeded)")
    return _with_status(found, status, job)


def _without_status(found: SchedulerRecord, *, failed: bool) -> SchedulerRecord:
    """Add the verdict to the record of a job that ended with no `Exit_status`."""
    if found.started_at:
        return found._replace(reason=Reason.NODE_FAILURE if failed else Reason.LOST)
    if failed:
        return found._replace(reason=Reason.SCHEDULER)
    why = "removed before it ran, as when a dependency cannot be met"
    return found._replace(phase=Phase.CANCELLED, detail=f"{found.detail}: {why}")


def _with_status(found: SchedulerRecord, status: int, job: Attributes) -> SchedulerRecord:
    """Add the verdict that the job's `Exit_status` gives."""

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


def _usage(job: Attributes) -> Usage:
    """Return the figures of a job's last run. A run that was never sampled has zeros for them."""
    memory = _bytes(job.get("Resource_List.mem"))
    rss_bytes = _bytes(job.get("resources_used.mem"))
    cpu_seconds = _seconds(job.get("resources_used.cput"), digits=9)
    energy = job.get("resources_used.energy", "")
    return Usage(
        run_seconds=_seconds(job.get("resources_used.walltime")),
        cpu_seconds=cpu_seconds if cpu_seconds or rss_bytes else None,
        max_rss_bytes=rss_bytes,
        energy_joules=(float(energy) * _JOULES_PER_KWH or None)
        if _DECIMAL.fullmatch(energy)
        else None,
        memory_bytes=memory,
        requested_cpus=_number(job.get("Resource_List.ncpus"), digits=9),
        requested_gpus=_number(job.get("Resource_List.ngpus"), digits=9),
        requested_memory_bytes=memory,
    )


def _bytes(text: str | None) -> int | None:
    """Parse a size such as `4gb`, in which `w` for `b` means words of eight bytes."""
    if not (match := _SIZE.fullmatch((text or "").lower())):
        return None
    size = int(match[1]) << 10 * _PREFIXES.index(match[2]) << 3 * (match[3] == "w")
    return size if 0 < size < 2**56 else None


def _token(job: Attributes) -> str | None:
    """Return the job's token, preferably from the arguments of its qsub.

    The variable alone proves nothing, because a job passes it on to any job that it submits with
    `-V`. It counts only if the output path has the token too.
    """
    if given := _TOKEN.search(job.get("Submit_arguments", "")):
        return given[1]
    token = job.get(f"Variable_List.{TOKEN_VARIABLE}")
    return token if token and whole_of(token) in job.get("Output_Path", "") else None


def _output(native_id: str, path: str) -> str | None:
    """Return the pattern for the job's output file, or None for a whole array, which has many."""
    if not path or "[]" in native_id:
        return None
    return output_patterns.literal(path.replace("^array_index^", _index(native_id)))


def _index(native_id: str) -> str:
    return native_id.partition("[")[2].partition("]")[0]


def _owner(job: Attributes) -> str:
    return job["Job_Owner"].partition("@")[0]


def _hosts(job: Attributes) -> str | None:
    """Return the distinct host names in an `exec_host` such as `n1/0*16+n2/0*16`."""
    names = (chunk.partition("/")[0] for chunk in job.get("exec_host", "").split("+"))
    return ",".join(dict.fromkeys(names)) or None


def _detail(state: str, comment: str | None) -> str:
    return f"{state} ({comment[:_LONGEST_COMMENT]})" if comment else state


def _number(text: str | None, digits: int = 5) -> int | None:
    return int(text) if text and re.fullmatch(rf"-?[0-9]{{1,{digits}}}", text) else None


def _seconds(text: str | None, digits: int = 5) -> int | None:
    match = re.fullmatch(rf"([0-9]{{1,{digits}}}):([0-9]{{2}}):([0-9]{{2}})", text or "")
    return int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3]) if match else None


def _time(text: str | None) -> datetime | None:
    """Parse a time such as `Thu Jun 19 21:27:51 2025`, whatever the locale. qstat runs in UTC."""
    try:
        time = parsedate_to_datetime(text or "").replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
    return time if time.timestamp() > 0 else None
