"""This module describes jobs for adoption, from qstat or, once they have ended, from their logs."""

import os
import re
from pathlib import PurePath

from tracker.core.records import AdoptableJob
from tracker.jobfiles import output_patterns
from tracker.schedulers.cobalt import records
from tracker.schedulers.cobalt.logs import LoggedJob

TEXTS = ("JobName", "Command", "OutputDir", "OutputPath")

_NAME = re.compile(r"(?<!\S)--jobname[= ](\S+)")


def from_row(row: records.Row, usual_log: str | None) -> AdoptableJob:
    """Describe a job that is in the queue.

    `usual_log` is the site's file name pattern for a job's log, relative to the job's work
    directory.
    """
    job, owner = records.parse_row(row), row["User"]
    if "JobName" not in row:  # qstat could not print the job's name and paths.
        return AdoptableJob(
            records=(job,), in_queue=True, name="", owner=owner, workdir="/", output=None
        )
    native_id, workdir = job.native_id, row["OutputDir"]
    name = records.value_or_none(row["JobName"]) or PurePath(row["Command"]).name
    output = records.value_or_none(row["OutputPath"]) or f"{workdir}/{native_id}.output"
    # qstat does not say where the log is, but qsub has made it by now.
    logs = [f"{workdir}/{native_id}.cobaltlog", f"{output.removesuffix('.output')}.cobaltlog"]
    if usual_log:
        usual = output_patterns.expand(
            usual_log, own_id=native_id, name=name, user=owner, hosts=None
        )
        logs.append(str(PurePath(workdir, usual)))
    return AdoptableJob(
        records=(job,),
        in_queue=True,
        name=name,
        owner=owner,
        workdir=workdir,
        output=output_patterns.literal(output),
        scheduler_log=next(filter(os.path.isfile, logs), logs[0]),
    )


def from_log(logged: LoggedJob, log: str) -> AdoptableJob:
    """Describe a job that has left the queue."""
    named = _NAME.search(logged.submission.get("qsub", ""))
    output = logged.launch.get("stdout")
    return AdoptableJob(
        records=(logged.to_record(),),
        in_queue=False,
        name=named[1] if named else PurePath(logged.launch.get("command", "")).name,
        owner=logged.user,
        workdir=logged.submission.get("cwd") or str(PurePath(log).parent),
        output=output and output_patterns.literal(output),
        scheduler_log=log,
    )
