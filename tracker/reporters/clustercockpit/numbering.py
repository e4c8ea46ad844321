"""This module computes the number by which the server knows a job.

The numbers are the same as those that other ClusterCockpit integrations would give the job.
"""

import re
from typing import NamedTuple

from tracker.reporters.clustercockpit.settings import CockpitSettings

PER_RERUN = 10**12
"""Each further run adds this to the number, because the server takes a number once in 24 hours.

The sum is larger than any Slurm or PBS id. Read as an HTCondor number, it would mean a proc in the
millions.
"""

_MAX_PROC, _MAX_RERUNS = 2**20, 1000

_PROC = re.compile(r"(\d{1,10})\.(\d{1,10})", re.ASCII)
_TASK = re.compile(r"(\d{1,12})[_[](\d{1,10})\b", re.ASCII)
_PLAIN = re.compile(r"\d{1,12}\b", re.ASCII)


class Numbers(NamedTuple):
    job: int
    array: int | None = None


def of(job_id: int, native_id: str, own_id: str | None, settings: CockpitSettings) -> Numbers:
    """Return the server's numbers for a job and its array.

    The tracker's own `job_id` is used if the native id does not start with a number.
    """
    if proc := _PROC.fullmatch(native_id):
        cluster, node = int(proc[1]), settings.submit_number()
        array = cluster if settings.array_job_id == "cluster" else cluster * 10 + node
        return Numbers(_pack(cluster, int(proc[2])) | node, array)
    if task := _TASK.match(native_id):
        array = int(task[1])
        return Numbers(int(own_id) if own_id else _pack(array, int(task[2])), array)
    return Numbers(int(plain[0]) if (plain := _PLAIN.match(native_id)) else job_id)


def proc_of(number: int, node: int) -> str | None:
    """Return the HTCondor id behind a record's number, or None if it is not this submit node's."""
    for first_run in range(number, max(number - _MAX_RERUNS * PER_RERUN, 0), -PER_RERUN):
        cluster, proc = first_run >> 32, (first_run & 0xFFFFFFFF) >> 2
        if 0 < cluster < 2**31 and proc < _MAX_PROC:
            return f"{cluster}.{proc}" if number & 3 == node else None
    return None


def _pack(whole: int, index: int) -> int:
    return (whole & 0x7FFFFFFF) << 32 | (index & 0x3FFFFFFF) << 2
