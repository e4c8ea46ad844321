"""This module describes jobs that others have submitted, for `tracker adopt`."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from tracker.core.arrays import split_task
from tracker.core.records import AdoptableJob, SchedulerRecord
from tracker.hosts.base import Host
from tracker.hosts.operations import Stat
from tracker.jobfiles.output_patterns import literal
from tracker.schedulers.gridengine import accounting
from tracker.schedulers.gridengine.accounting import Run
from tracker.schedulers.gridengine.listings import Details
from tracker.schedulers.gridengine.settings import GridEngineSettings


def of_queue(jobs: Sequence[tuple[SchedulerRecord, Details]], host: Host) -> list[AdoptableJob]:
    """Describe live jobs. Only the file system knows whether an output's path is a directory."""
    paths = [_output_path(*job) for job in jobs]
    statuses = host.perform(Stat(path) for path in set(paths))
    found = []
    for (record, details), path in zip(jobs, paths, strict=True):
        try:
            status = statuses[Stat(path)]
        except OSError:
            status = None
        if path == _workdir(details) or (status and status.kind == "directory"):
            name = f"{details.name}.o{record.native_id.replace('_', '.')}"
            output = path / name
        else:
            output = path
        found.append(
            AdoptableJob(
                records=(record,),
                in_queue=True,
                name=details.name,
                owner=details.owner,
                workdir=str(_workdir(details)),
                output=literal(str(output)),
            )
        )
    return found


def of_accounting(runs: Sequence[Run], user: str, site: GridEngineSettings) -> AdoptableJob:
    """Describe an ended job. Its output is not on record, and its directory only with Altair."""
    last = runs[-1]
    return AdoptableJob(
        records=tuple(accounting.records(runs, user, site, is_wrapped=False)),
        in_queue=False,
        name=last.get("jobname", ""),
        owner=last["owner"],
        workdir=last["cwd"] if last.get("cwd", "").startswith("/") else "/",
        output=None,
    )


def _workdir(details: Details) -> PurePath:
    return PurePath("/", details.fields.get("sge_o_home", ""), details.fields.get("cwd", ""))


def _output_path(record: SchedulerRecord, details: Details) -> PurePath:
    """Return the path that `-o` gave, which qstat prints after two names of hosts."""
    number, index = split_task(record.native_id)
    variables = {
        "HOME": details.fields.get("sge_o_home", ""),
        "USER": details.owner,
        "JOB_ID": number,
        "JOB_NAME": details.name,
        "TASK_ID": str(index or 0),
    }
    given = details.fields.get("stdout_path_list", "").partition(",")[0].split(":", 2)[-1]
    given = re.sub(r"^~(?=/|$)", "$HOME", given)
    return _workdir(details) / re.sub(
        rf"\$({'|'.join(variables)})", lambda match: variables[match[1]], given
    )
