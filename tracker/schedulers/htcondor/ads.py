"""This module parses the job ads that condor_q and condor_history print."""

import json
import re
from pathlib import PurePath

from tracker.core.records import AdoptableJob, Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.jobfiles import output_patterns, wrapper
from tracker.schedulers.commands import unreadable
from tracker.schedulers.exit_status import with_exit_code, with_signal
from tracker.schedulers.htcondor import usage
from tracker.schedulers.htcondor.attributes import Attributes

STATES: dict[int | None, tuple[str, Phase]] = {
    1: ("Idle", Phase.QUEUED),
    2: ("Running", Phase.RUNNING),
    3: ("Removed", Phase.CANCELLED),
    4: ("Completed", Phase.COMPLETED),
    5: ("Held", Phase.HELD),
    6: ("Transferring output", Phase.RUNNING),
    7: ("Suspended", Phase.SUSPENDED),
}
REMOVED, COMPLETED, HELD, _IN_A_RUN = 3, 4, 5, (2, 6, 7)

SUBMITTED_ON_HOLD = 15
_USERS_HOLDS = (1, SUBMITTED_ON_HOLD)
_SPOOLING = 16

PAST_THE_FIRST_HOLD = f"HoldReasonCode =!= {SUBMITTED_ON_HOLD}"
PAST_THE_SPOOLED_HOLD = f"!(JobStatus == {HELD} && HoldReasonCode =?= undefined)"
"""These expressions are false during the handshake's hold, which has no code for a spooled job."""

SUCCESS_NOTE = "success:"
"""In the notes of a job's submit event, this prefix marks its `success_exit_code`."""

TOKEN, TIME_LIMIT = "TrackerToken", "TrackerTimeLimit"
"""The tracker adds these attributes to a job's ad."""

RECORD_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "LastJobStatus", "Owner", TOKEN, TIME_LIMIT),
    *("QDate", "JobCurrentStartDate", "CompletionDate", "EnteredCurrentStatus", "ShadowBday"),
    *("NumShadowStarts", "NumJobStarts", "RemoteHost", "LastRemoteHost"),
    *("JobStartDate", "JobLastStartDate", "JobSuccessExitCode", "StageInFinish", "StageOutFinish"),
    *("HoldReason", "HoldReasonCode", "RemoveReason", "ExitBySignal", "ExitSignal", "ExitCode"),
    *("AcctGroup", "AccountingGroup", "CpusProvisioned", "GPUsProvisioned", "AssignedGPUs"),
    *usage.ATTRIBUTES,
)
ADOPTION_ATTRIBUTES = (*RECORD_ATTRIBUTES, "JobBatchName", "Cmd", "Iwd", "Out")

_TOKEN = re.compile(wrapper.TASK_TOKEN, re.ASCII)
_LONGEST_TOKEN = 30
"""This length allows an index of nine digits. Any user can put any text in the attribute."""


def parse(program: str, text: str) -> list[Attributes]:
    """Return the job ads in a command's JSON output, which is empty if there are no jobs.

    Raise `QueryFailedError` if the output is not a list of job ads.
    """
    try:
        found = json.loads(text, strict=False) if text.strip() else []
    except (ValueError, RecursionError):
        found = None
    if not (isinstance(found, list) and all(isinstance(ad, dict) for ad in found)):
        raise unreadable(program, text)
    ads = list(map(Attributes, found))
    if not all(ad.number("clusterid") for ad in ads):
        raise unreadable(program, text)
    # An ad with no ProcId describes a whole cluster of procs, not a job.
    return [ad for ad in ads if ad.number("procid") is not None]


def record(ad: Attributes, user: str, *, in_queue: bool) -> SchedulerRecord:
    """Return the record for a job's ad. `user` is the owner of the tracker's own jobs."""
    status, before = ad.number("jobstatus"), ad.number("lastjobstatus")
    # The job had completed, and stayed in the queue until it was removed.
    if (status, before) == (REMOVED, COMPLETED):
        status = COMPLETED
    word, phase = STATES.get(status, (f"JobStatus {status}", Phase.UNKNOWN))
    began = status in (*_IN_A_RUN, COMPLETED) or (status == REMOVED and before in _IN_A_RUN)
    owner = ad.text("owner")
    found = SchedulerRecord(
        native_id=native_id(ad),
        phase=phase,
        detail=word,
        token=token(ad.text(TOKEN.lower())),
        uid=None if owner == user else owner,
        restarts=max(_count_runs(ad) - began, 0),
        hosts=ad.host if began else None,
        time_limit_seconds=ad.number(TIME_LIMIT.lower()),
        queued_at=ad.time("qdate"),
        started_at=ad.time("jobcurrentstartdate") if began else None,
        allocation=ad.allocation,
    )
    if phase is Phase.HELD:
        return held(found, ad)
    if not phase.final:
        return found
    found = found._replace(ended_at=ad.time("completiondate") or ad.time("enteredcurrentstatus"))
    if found.started_at:
        found = found._replace(usage=usage.of_ad(ad, run_seconds(found)))
    if status == COMPLETED:
        signal = ad.number("exitsignal") if ad.flag("exitbysignal") else None
        code = None if ad.flag("exitbysignal") else ad.number("exitcode")
        found = exited(found, code, signal, ad.number("jobsuccessexitcode"))
        if in_queue and ad.time("stageinfinish") and not ad.time("stageoutfinish"):
            advice = f"`condor_transfer_data {found.native_id}` fetches its output"
            return found._replace(detail=f"{found.detail}; {advice}")
        return found
    if in_queue and began and "shadowbday" in ad:  # The job's processes are still being stopped.
        return found._replace(phase=Phase.ENDING, ended_at=None, usage=None)
    return removed(found, ad.text("removereason"))


def _count_runs(ad: Attributes) -> int:
    """Return how many runs of the job have begun.

    `NumShadowStarts` also rises when a restarted schedd reconnects to a run, and `NumJobStarts`
    lags behind a start. The start times have neither fault, but tell only up to three runs apart.
    """
    shadows, starts = ad.number("numshadowstarts"), ad.number("numjobstarts") or 0
    first, previous = ad.time("jobstartdate"), ad.time("joblaststartdate")
    if not (shadows and first):
        return shadows or starts
    if not previous and first == ad.time("jobcurrentstartdate"):
        return 1
    return min(shadows, max(starts, 3 if previous and previous > first else 2))


def adoptable_job(ad: Attributes, user: str, *, in_queue: bool) -> AdoptableJob:
    workdir, output = ad.text("iwd") or "/", ad.text("out")
    return AdoptableJob(
        records=(record(ad, user, in_queue=in_queue),),
        in_queue=in_queue,
        name=name_of(ad) or "job",
        owner=ad.text("owner") or "",
        workdir=workdir,
        output=output_patterns.literal(str(PurePath(workdir, output))) if output else None,
        changed_at=ad.time("enteredcurrentstatus"),
    )


def native_id(ad: Attributes) -> str:
    return f"{ad.number('clusterid')}.{ad.number('procid')}"


def name_of(ad: Attributes) -> str | None:
    return ad.text("jobbatchname") or PurePath(ad.text("cmd") or "").name or None


def token(text: str | None) -> str | None:
    """Return the text if it is a well-formed token, and otherwise None."""
    return text if text and len(text) <= _LONGEST_TOKEN and _TOKEN.fullmatch(text) else None


def held(job: SchedulerRecord, ad: Attributes) -> SchedulerRecord:
    """Return the record as that of a held job.

    A job whose input is being spooled counts as queued, unless the tracker submitted it: then the
    handshake's hold follows, and has no code.
    """
    code, why = ad.number("holdreasoncode"), ad.text("holdreason")
    if job.token and code in (None, _SPOOLING):
        return job._replace(
            phase=Phase.HELD, reason=Reason.USER, detail=f"Held: {why or 'spooled'}"
        )
    return job._replace(
        phase=Phase.QUEUED if code == _SPOOLING else Phase.HELD,
        reason=Reason.USER if code in _USERS_HOLDS else Reason.SCHEDULER,
        detail=f"Held: {why}" if why else "Held",
    )


def exited(
    job: SchedulerRecord, code: int | None, signal: int | None, success: int | None
) -> SchedulerRecord:
    """Add the verdict to a job that HTCondor calls completed, as it does however the job exited.

    `success` is the job's `success_exit_code`, which takes the place of 0.
    """
    if signal:
        return with_signal(job, signal, f"Completed (signal {signal})")
    if code is not None and success:
        phase, reason = (
            (Phase.COMPLETED, None) if code == success else (Phase.FAILED, Reason.EXIT_CODE)
        )
        detail = f"Completed (exit {code}, and success_exit_code is {success})"
        return job._replace(phase=phase, reason=reason, exit_code=code, detail=detail)
    if code is not None:
        return with_exit_code(job, code, f"Completed (exit {code})")
    return job._replace(phase=Phase.FAILED, reason=Reason.LOST, detail="Completed (no exit status)")


def removed(job: SchedulerRecord, why: str | None) -> SchedulerRecord:
    """Add the verdict to a removed job: a timeout at the tracker's time limit, or else cancelled.

    HTCondor's reason quotes the whole `periodic_remove` expression. If the time limit is only one
    part of it, the job's run time decides.
    """
    if why and TIME_LIMIT in why and ("||" not in why or _reached_its_limit(job)):
        detail = "Removed at its time limit"
        return job._replace(phase=Phase.FAILED, reason=Reason.TIMEOUT, detail=detail)
    return job._replace(phase=Phase.CANCELLED, detail=f"Removed: {why}" if why else "Removed")


def run_seconds(job: SchedulerRecord) -> float | None:
    if not (job.started_at and job.ended_at):
        return None
    return max((job.ended_at - job.started_at).total_seconds(), 0)


def _reached_its_limit(job: SchedulerRecord) -> bool:
    limit = job.time_limit_seconds
    return bool(limit and (run_seconds(job) or 0) >= limit)
