"""This module describes jobs for adoption, from qstat or, once they have ended, from their logs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from tracker.core.records import AdoptableJob
from tracker.hosts.base import Host
from tracker.hosts.operations import Stat
from tracker.jobfiles import output_patterns
from tracker.schedulers.cobalt import records
from tracker.schedulers.cobalt.logs import LoggedJob

TEXTS = ("JobName", "Command", "OutputDir", "OutputPath")

_NAME = re.compile(r"(?<!\S)--jobname[= ](\S+)")


def from_rows(
    host: Host, rows: Sequence[records.Row], usual_log: str | None
) -> Iterator[AdoptableJob]:
    """Describe jobs that are in the queue, each with the first of its possible logs that exists.

    `usual_log` is the site's file name pattern for a job's log, relative to the job's work
    directory.
    """
    described = [from_row(row, host.user.name, usual_log) for row in rows]
    outcomes = host.perform(Stat(PurePath(log)) for _, logs in described for log in logs)

    def is_file(log: str) -> bool:
        with suppress(OSError):
            return (status := outcomes[Stat(PurePath(log))]) is not None and status.kind == "file"
        return False

    for job, logs in described:
        yield replace(job, scheduler_log=next(filter(is_file, logs), logs[0])) if logs else job


def from_row(row: records.Row, user: str, usual_log: str | None) -> tuple[AdoptableJob, list[str]]:
    """Return a job that is in the queue, and the paths that its log may have."""
    job, owner = records.parse_row(row, user), row["User"]
    if "JobName" not in row:  # qstat could not print the job's name and paths.
        return AdoptableJob(
            records=(job,), in_queue=True, name="", owner=owner, workdir="/", output=None
        ), []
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
    ), logs


def from_log(logged: LoggedJob, log: str, user: str) -> AdoptableJob:
    """Describe a job that has left the queue."""
    named = _NAME.search(logged.submission.get("qsub", ""))
    output = logged.launch.get("stdout")
    return AdoptableJob(
        records=(logged.to_record(user),),
        in_queue=False,
        name=named[1] if named else PurePath(logged.launch.get("command", "")).name,
        owner=logged.user,
        workdir=logged.submission.get("cwd") or str(PurePath(log).parent),
        output=output and output_patterns.literal(output),
        scheduler_log=log,
    )
