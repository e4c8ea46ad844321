"""This module reads squeue and sacct for adopting jobs.

Each row is an ordinary record, preceded by the free text that adoption needs, such as the job's
name and work directory.
"""

import re
from collections import defaultdict

from tracker.core.arrays import whole_of
from tracker.core.records import AdoptableJob, SchedulerRecord
from tracker.jobfiles import output_patterns
from tracker.schedulers.commands import unreadable
from tracker.schedulers.slurm import records

_QUEUE_TEXTS = ("UserName", "Name", "WorkDir", "StdOut", "Comment")
_ACCOUNTING_TEXTS = ("User", "JobName", "WorkDir")
ACCOUNTING_FIELDS = (*_ACCOUNTING_TEXTS, *records.ACCOUNTING_FIELDS)


def queue_format(separator: str, terminator: str) -> str:
    """Return the value of `squeue --Format` whose output `parse_queue` reads."""
    return "".join(f"{name}:{separator}," for name in _QUEUE_TEXTS) + records.queue_format(
        terminator
    )


def parse_queue(text: str, separator: str, terminator: str, own_uid: str) -> list[AdoptableJob]:
    """Return the jobs in squeue's output. Raise `QueryFailedError` if a row is malformed."""
    jobs = []
    for row in records.rows_of("squeue", text, terminator):
        if row.count(separator) != len(_QUEUE_TEXTS):
            raise unreadable("squeue", row)
        owner, name, workdir, output, comment, rest = row.split(separator)
        # squeue gives a task's default output file the name that a plain job's would have.
        is_default = re.fullmatch(rf"[^/].*|{re.escape(workdir)}/slurm-\d+\.out|", output)
        if record := records.queue_row(rest, own_uid, named_realm=False):
            jobs.append(
                AdoptableJob(
                    records=(record,),
                    in_queue=True,
                    name=name,
                    owner=owner,
                    workdir=workdir,
                    output=_default_output(record, workdir) if is_default else output,
                    comment=None if comment == "(null)" else comment,
                )
            )
    return jobs


def parse_accounting(text: str, separator: str, own_uid: str) -> list[AdoptableJob]:
    """Return the jobs in sacct's output, each with a record for every run.

    If Slurm has reused an id, only the latest job with that id is returned.
    """
    texts, found = {}, []
    for row in records.rows_of("sacct", text, separator):
        if row.count(separator) != len(ACCOUNTING_FIELDS) - 1:
            raise unreadable("sacct", row)
        owner, name, workdir, *rest = row.split(separator)
        if record := records.accounting_row(records.SEPARATOR.join(rest), own_uid):
            found.append(record)
            texts[whole_of(record.native_id)] = owner, name, workdir

    runs: dict[str, list[SchedulerRecord]] = defaultdict(list)
    for record in records.with_ranges_expanded(found):
        earlier = runs[record.native_id]
        if earlier and (earlier[-1].phase.final or earlier[-1].uid != record.uid):
            earlier.clear()
        earlier.append(record)

    jobs = []
    for native_id, job_runs in runs.items():
        owner, name, workdir = texts[whole_of(native_id)]
        jobs.append(
            AdoptableJob(
                records=tuple(job_runs),
                in_queue=False,
                name=name,
                owner=owner,
                workdir=workdir,
                output=_default_output(job_runs[-1], workdir),
            )
        )
    return jobs


def _default_output(record: SchedulerRecord, workdir: str) -> str:
    return output_patterns.literal(f"{workdir}/slurm-{record.native_id}.out")
