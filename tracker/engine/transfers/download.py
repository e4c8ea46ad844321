"""Fetches what a batch of jobs has left on its host: the ends of their output, and their files."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from functools import cache
from math import inf
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.records import ExitFile
from tracker.core.states import State
from tracker.core.transfers import NO_MATCH_YET, format_size, stays_inside
from tracker.core.units import format_duration
from tracker.engine import leftovers
from tracker.engine.transfers.batch import Batch, Done, Failed, Later
from tracker.hosts.base import HostDownError
from tracker.jobfiles import output_patterns
from tracker.jobfiles.transfers import on_host, snapshots
from tracker.jobfiles.transfers.delivery import Delivery
from tracker.jobfiles.transfers.on_host import RemoteFile
from tracker.jobfiles.wrapper import job_directory
from tracker.logs import kept_outputs, output_paths
from tracker.store import queries
from tracker.system.files import describe
from tracker.system.shell import CommandError

_PART_BYTES, _PART_FILES = 128 * 2**20, 1000
"""Files are checked and put in place in parts of about this size, so a cut loses no more."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(seconds=10)


class _Found(NamedTuple):
    """What the globs of one job match."""

    files: set[RemoteFile]
    unusable: list[str]
    unmatched: list[str]
    outdated: list[str]
    """These globs match only what an earlier attempt may have left."""


def download(context: Context, batch: Batch) -> None:
    """Give each job of the batch a result. One that is `Done` has all its files here, checked."""
    kept_outputs.keep_ends(context, [job for job in batch.jobs if job.policy.keeps_output])
    for job in batch.jobs:
        spec = batch.specs[job.id]
        if not spec.download or _has_ended_as(job, State.CANCELLED):
            batch.results[job.id] = Done()
    if (jobs := batch.unsettled) and (error := _try(context, batch, jobs)):
        _narrow_down(context, batch, jobs, error)


def _narrow_down(context: Context, batch: Batch, jobs: Sequence[JobSnapshot], error: str) -> None:
    """Find the jobs that an error is about, by trying each half, and let the others end.

    If both halves fail in the same words, the error is taken to be about all their jobs.
    """
    halves = jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]
    errors = [_try(context, batch, half) if len(jobs) > 1 else error for half in halves]
    for half, own in zip(halves, errors, strict=True):
        if own and errors[0] == errors[1]:
            batch.results |= {job.id: Failed(own) for job in half}
        elif own:
            _narrow_down(context, batch, half, own)


def _try(context: Context, batch: Batch, jobs: Sequence[JobSnapshot]) -> str | None:
    """Download for these jobs, and return the error, if any. An outage ends the whole batch."""
    try:
        _download(context, batch, jobs)
    except (OSError, CommandError) as error:
        if isinstance(error, HostDownError) or batch.stopping.is_set():
            raise
        return describe(error) if isinstance(error, OSError) else str(error)
    return None


def _download(context: Context, batch: Batch, jobs: Sequence[JobSnapshot]) -> None:
    found = _find(context, batch, jobs)
    for job in jobs:
        if later := _wait_for_slow_disk(context, job, found[job.id].unmatched):
            batch.results[job.id] = later
            del found[job.id]
    _deliver(context, batch, {job_id: sorted(it.files) for job_id, it in found.items()})
    for job_id, (files, unusable, unmatched, outdated) in found.items():
        for glob in outdated:
            batch.warn(job_id, leftovers.warning(glob))
        for glob in unmatched:
            batch.warn(job_id, f"the job left no file that matches {glob!r}")
        for name in unusable:
            batch.warn(job_id, f"{name!r} was left out, since it is no file that can be read")
        if files:
            size, plural = format_size(sum(file.size for file in files)), "s" * (len(files) > 1)
            batch.notes[job_id].append(f"downloaded {len(files):,} file{plural} ({size})")
        batch.results[job_id] = Done()


def _has_ended_as(job: JobSnapshot, state: State) -> bool:
    return job.verdict is not None and job.verdict.state is state


def _find(context: Context, batch: Batch, jobs: Sequence[JobSnapshot]) -> dict[int, _Found]:
    """Return what each job has made. An upload that it has left as it was does not count."""
    exits = _exits(context, batch, jobs)
    globs = dict(_expanded_globs(context, batch, jobs, exits))
    reruns = (job for job in jobs if job.attempt.number > 1)
    since = {job.id: leftovers.threshold(job.attempt, exits[job.id]) for job in reruns}
    distinct = dict.fromkeys(key for own in globs.values() for key in own if stays_inside(key[1]))
    matches = on_host.find(context.host_of(batch.cluster), list(distinct))
    files_of, found = cache(_files_uploaded), {}
    for job_id, own in globs.items():
        uploads = [
            files_of(context.config.state_dir, it) for it in batch.specs[job_id].upload_digests
        ]
        found[job_id] = result = _Found(set(), [], [], [])
        for directory, glob in own:
            files, unusable = matches.get((directory, glob), ((), ()))
            made = [
                file
                for file in files
                if not any((str(file.name), file.size, file.modified) in it for it in uploads)
            ]
            result.files.update(made)
            result.unusable.extend(unusable)
            if not (made or unusable):
                result.unmatched.append(glob)
            elif made and all(file.modified < since.get(job_id, -inf) for file in made):
                result.outdated.append(glob)
    return found


def _exits(
    context: Context, batch: Batch, jobs: Sequence[JobSnapshot]
) -> dict[int, Sequence[ExitFile]]:
    """Read the exit files of the jobs that have run before, or whose globs have fields."""
    files = {
        job.id: context.files(job)
        for job in jobs
        if job.attempt.number > 1
        or any(map(output_patterns.has_fields, batch.specs[job.id].download))
    }
    read = context.host_of(batch.cluster).perform(it.exit_files for it in files.values())
    return {job_id: it.exits(read) for job_id, it in files.items()}


def _expanded_globs(
    context: Context,
    batch: Batch,
    jobs: Sequence[JobSnapshot],
    exits: Mapping[int, Sequence[ExitFile]],
) -> Iterator[tuple[int, list[tuple[PurePath, str]]]]:
    """Yield each job's globs, with fields such as `%j` filled in, and the directory of each."""
    with context.database.read() as connection:
        views = {job.id: job for job in queries.get(connection, [job.id for job in jobs])}
    for job in jobs:
        spec = batch.specs[job.id]
        expand = output_paths.expander(views[job.id], job.attempt, exits.get(job.id, ()))
        yield job.id, [(spec.directory_of(job.array_index), expand(it)) for it in spec.download]


def _files_uploaded(state_dir: PurePath, digest: str) -> Collection[tuple[str, int, float]]:
    with suppress(FileNotFoundError):  # An upload that was taken late has no archive here.
        return snapshots.files_in(snapshots.archive_of(state_dir, digest))
    return ()


def _wait_for_slow_disk(context: Context, job: JobSnapshot, globs: Sequence[str]) -> Later | None:
    """Give the files of a job that has succeeded the cluster's `check_grace` in which to appear."""
    if not globs or job.verdict is None or not _has_ended_as(job, State.FINISHED):
        return None
    now, since = context.now(), job.verdict.heard_at
    grace = context.clusters[job.cluster].settings.check_grace
    deadline = since + grace
    next_look = min(now + min(max(now - since, _SHORTEST_PAUSE), _LONGEST_PAUSE), deadline)
    why = f"{NO_MATCH_YET} {globs[0]!r} yet; check_grace gives it {format_duration(grace)}"
    return Later(why, next_look) if now < deadline else None


def _deliver(context: Context, batch: Batch, files: Mapping[int, Sequence[RemoteFile]]) -> None:
    """Fetch the files that are not here yet. The jobs of a batch were submitted in one place."""
    host, spec = context.host_of(batch.cluster), batch.specs[batch.jobs[0].id]
    directory = PurePath(str(spec.submitted_from))
    if not host.is_remote:
        files = {id_: [it for it in own if it.directory != directory] for id_, own in files.items()}
    if not any(files.values()):
        return
    receipts = job_directory(context.config.state_dir, batch.sweep_id) / "downloads.jsonl"
    delivery = Delivery(directory, receipts)
    missing = {
        file.path: (job_id, file)
        for job_id, own in reversed(list(files.items()))
        for file in own
        if not delivery.has(file)
    }
    in_order = [file for _, file in sorted(missing.values())]
    batch.total = batch.done + sum(file.size for file in in_order)
    # In a directory that jobs share, a file may be that of another job, which is still writing it.
    may_change = not all(spec.has_own_directory for spec in batch.specs.values())
    try:
        for paths in _parts(in_order):
            with closing(on_host.fetch(host, paths, may_change=may_change)) as arriving:
                for path, content in arriving:
                    delivery.receive(*missing[path], content, batch.count)
            delivery.put_in_place(batch.warn)
    finally:
        delivery.discard_drafts()
    for job_id, own in files.items():
        for renaming in filter(None, map(delivery.renaming_of, own)):
            batch.warn(job_id, renaming)


def _parts(files: Sequence[RemoteFile]) -> Iterator[list[str]]:
    """Split the files into parts, and yield the paths of each."""
    paths, size = list[str](), 0
    for file in files:
        if paths and (size + file.size > _PART_BYTES or len(paths) == _PART_FILES):
            yield paths
            paths, size = [], 0
        paths.append(file.path)
        size += file.size
    if paths:
        yield paths
