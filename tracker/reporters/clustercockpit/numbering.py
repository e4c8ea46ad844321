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
        return Numbers(_pack(cluster, int(proc[2])) | node, cluster * 10 + node)
    if task := _TASK.match(native_id):
        array = int(task[1])
        return Numbers(int(own_id) if own_id else _pack(array, int(task[2])), array)
    return Numbers(int(plain[0]) if (plain := _PLAIN.match(native_id)) else job_id)


def _pack(whole: int, index: int) -> int:
    return (whole & 0x7FFFFFFF) << 32 | (index & 0x3FFFFFFF) << 2
