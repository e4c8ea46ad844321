"""This module reads the facts about a job with which a site may choose its scontrol command."""

from typing import NamedTuple

from tracker.schedulers.commands import unreadable
from tracker.schedulers.slurm import records


class JobFields(NamedTuple):
    """These facts are in squeue's own words."""

    jobid: str
    cluster: str
    partition: str
    state: str
    reason: str


TWO_UNLIKE_JOBS = (JobFields("1", "a", "a", "a", "a"), JobFields("2", "b", "b", "b", "b"))
"""These made-up jobs show which parts of a command depend on the job."""

_COLUMNS = ("JobArrayID", "Cluster", "Partition", "State", "Reason")


def queue_format(terminator: str) -> str:
    """Return the value of `squeue --Format` whose output `parse` reads."""
    return f":{records.SEPARATOR},".join(_COLUMNS) + f":{terminator}"


def parse(text: str, terminator: str) -> list[JobFields]:
    """Return the jobs in squeue's output. Raise `QueryFailedError` if a row is malformed."""
    jobs = []
    for row in records.rows_of("squeue", text, terminator):
        values = row.split(records.SEPARATOR, len(_COLUMNS) - 1)
        if len(values) != len(_COLUMNS):
            raise unreadable("squeue", row)
        jobs.append(JobFields._make(values))
    return jobs
