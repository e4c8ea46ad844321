"""Keeps copies of an attempt's output, in the job's directory in the state folder.

One kind is made on the job's host, if the next attempt would write over the output. That can happen
only to a file that the user has named, since a default file has the token in its name. The other
kind is the end of an output on another machine, and is kept here for when that cannot be reached.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from tracker.context import Context
from tracker.core.arrays import split_task
from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.hosts.operations import Read, Stat, Write
from tracker.jobfiles import output_patterns
from tracker.logs import output_paths
from tracker.store import jobs, queries
from tracker.system import log
from tracker.system.files import describe

_LARGEST = 16 * 2**20
_LARGEST_END = 64 * 2**10
_ENDS_AT_ONCE = 200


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


def keep_ends(context: Context, ended: Sequence[JobSnapshot]) -> None:
    """Copy the ends of the output of these jobs, of one cluster, to this machine.

    A file that cannot be read is passed over, since `logs` will say what is wrong with it.
    """
    for batch in chunks(ended, _ENDS_AT_ONCE):
        host = context.host_of(batch[0].cluster)
        with context.database.read() as connection:
            found = queries.get(connection, [job.id for job in batch])
        copies = {
            copy: path
            for job, files in zip(batch, output_paths.locate_each(context, found), strict=True)
            if isinstance(files, output_paths.Outputs)
            for path, copy in zip(files, _ends_of(context, job), strict=True)
            if path
        }
        ends = _read_ends(host, list(copies.values()))
        host.local.perform(Write(copy, ends[it]) for copy, it in copies.items() if it in ends)


def find_ends(context: Context, job_id: int, attempt: int | None) -> output_paths.Outputs | None:
    """Return the copies that `keep_ends` has made for an attempt, by default the latest."""
    with context.database.read() as connection:
        job = jobs.get(connection, job_id)
        if attempt:
            from_then = jobs.at_each_attempt(connection, [job_id], attempt)
            job = next(iter(list(from_then)), job._replace(latest=None))
    if not (job.latest and job.policy.keeps_output):
        return None
    output, error = _ends_of(context, job)
    found = context.host_of(job.cluster).local.perform([Stat(output), Stat(error)])
    if not found[Stat(output)]:
        return None
    return output_paths.Outputs(output, error if found[Stat(error)] else None)


def _ends_of(context: Context, job: JobSnapshot) -> tuple[PurePath, PurePath]:
    files = context.files(job)
    return replace(files, host=files.host.local).kept_outputs


def _read_ends(host: Host, paths: Sequence[PurePath]) -> dict[PurePath, bytes]:
    """Read the end of each file. Most are short, so the first batch of reads is usually enough."""
    ends, reads = {}, [Read(path, _LARGEST_END) for path in paths]
    while reads:
        outcomes, longer = host.perform(reads), []
        for read in reads:
            with suppress(OSError):
                content = outcomes[read]
                if content.size > _LARGEST_END and not read.offset:
                    longer.append(replace(read, offset=content.size - _LARGEST_END))
                else:
                    ends[read.path] = _notice(read.offset) + content.data
        reads = longer
    return ends


def _notice(skipped: int) -> bytes:
    return f"[The tracker did not keep the first {skipped:,} bytes.]\n".encode() if skipped else b""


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
    return _notice(skipped) + host.do(Read(path, _LARGEST, skipped)).data
