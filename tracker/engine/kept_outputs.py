"""Keeps a copy of an attempt's output, if the job's next attempt would write over it.

That can happen only to a file that the user has named, since a default file has the token in its
name. The copy is in the job's directory in the state folder.
"""

from collections.abc import Sequence
from pathlib import PurePath

from tracker.context import Context
from tracker.core.arrays import split_task
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.engine import output_paths
from tracker.hosts.operations import Read, Stat, Write
from tracker.jobfiles import output_patterns
from tracker.store import jobs, queries
from tracker.system import log
from tracker.system.files import describe

_LARGEST = 16 * 2**20


def keep(context: Context, ended: Sequence[JobSnapshot]) -> None:
    """Copy the end of each output file of these jobs' latest attempts that would be replaced."""
    with context.database.read() as connection:
        specs = jobs.get_specs(connection, [job.id for job in ended])
        at_risk = {job.id: job for job in ended if _would_be_replaced(job, specs[job.id])}
        found = queries.get(connection, list(at_risk))
    for job in found:
        files = context.files(at_risk[job.id])
        try:
            paths = output_paths.locate(context, job) or ()
            for path, copy in zip(paths, files.kept_outputs, strict=False):
                status = files.host.do(Stat(path)) if path else None
                if path and status and status.kind == "file" and not files.host.do(Stat(copy)):
                    files.host.do(Write(copy, _end_of(context, job.cluster, path)))
        except OSError as error:
            log.warning("output_not_kept", job=job.id, error=describe(error))


def _would_be_replaced(job: JobSnapshot, spec: Spec) -> bool:
    if not (job.latest and job.latest.runs and job.latest.native_id):
        return False
    # Without native arrays, %A is the tracker's id for the array, which stays the same.
    is_a_lone_task = job.array_id and split_task(job.latest.native_id)[1] is None
    new_each_time = set("jJ" if is_a_lone_task else "jJA")
    patterns = filter(None, (spec.output, spec.error))
    return any(not output_patterns.letters(pattern) & new_each_time for pattern in patterns)


def _end_of(context: Context, cluster: str, path: PurePath) -> bytes:
    host = context.host_of(cluster)
    skipped = max(host.do(Read(path, 0)).size - _LARGEST, 0)
    notice = f"[The tracker did not keep the first {skipped:,} bytes.]\n" if skipped else ""
    return notice.encode() + host.do(Read(path, _LARGEST, skipped)).data
