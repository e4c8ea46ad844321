"""Sends the snapshots that a batch of jobs needs, and unpacks them in their work directories."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePath
from typing import NamedTuple

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.core.transfers import LATE, Upload
from tracker.engine.transfers.batch import Batch, Done, Failed, Impossible, Later
from tracker.hosts.base import HostDownError
from tracker.hosts.operations import Remove
from tracker.jobfiles.transfers import on_host
from tracker.jobfiles.transfers.on_host import Placement
from tracker.jobfiles.transfers.snapshots import Snapshots, archive_of
from tracker.store import transfers
from tracker.system.files import describe

LARGEST_COPY = 32 * 10**6
"""The tasks of an array share the files of a larger upload, rather than each getting a copy."""
_TURN_PAUSE = timedelta(seconds=2)


class _Use(NamedTuple):
    """A job has this snapshot of an upload in a work directory that is not its own."""

    workdir: str
    upload: Upload
    version: str | int
    """This is the snapshot's digest. An upload that is taken late has the id of its sweep."""


def upload(context: Context, batch: Batch) -> None:
    """Give each job of the batch a result. One that is `Done` has all its files, checked."""
    host, snapshots = context.host_of(batch.cluster), Snapshots(context.config.state_dir)
    try:
        needs = _needs(context, batch, snapshots)
        archives = {digest: snapshots.path_of(digest) for it in needs.values() for digest in it}
        sizes = {digest: path.stat().st_size for digest, path in archives.items()}
        if archives and (offsets := on_host.arrived(host, sizes)):
            batch.done, batch.total = sum(offsets.values()), sum(map(sizes.__getitem__, offsets))
            on_host.send(host, archives, offsets, batch.count)
    finally:
        snapshots.discard()
    placements = {
        job.id: [_placement(job, batch.specs[job.id], it, sizes[it]) for it in needs[job.id]]
        for job in batch.unsettled
    }
    distinct = list(dict.fromkeys(it for own in placements.values() for it in own))
    errors = on_host.unpack(host, distinct) if distinct else {}
    for job_id, own in placements.items():
        error = next((errors[it] for it in own if it in errors), None)
        batch.results[job_id] = Done() if error is None else Failed(error)
    # No spec names an upload that was taken late, so `prune` would never remove its archive.
    named = {digest for spec in batch.specs.values() for digest in spec.upload_digests}
    if late := archives.keys() - named:
        with suppress(HostDownError):
            host.perform(Remove(archive_of(host.state_dir, digest)) for digest in late)


def _needs(context: Context, batch: Batch, snapshots: Snapshots) -> dict[int, list[str]]:
    """Return the digests of the archives to unpack for each job. The others get their result.

    Jobs that share a work directory take turns if they need different files under one name. An
    archive that a live job is using there is not unpacked again, since that job may be reading it.
    """
    in_use: dict[_Use, int] = {}
    if not all(spec.has_own_directory for spec in batch.specs.values()):
        with context.database.read() as connection:
            live = transfers.using_uploads(connection, batch.cluster)
            in_use = {use: job_id for job_id, sweep, spec in live for use in _uses(spec, sweep)}
    placed, needs = set(in_use), {}
    for job in batch.jobs:
        spec = batch.specs[job.id]
        if why := _conflict(uses := _uses(spec, batch.sweep_id), in_use):
            batch.results[job.id] = Later(why, context.now() + _TURN_PAUSE)
            continue
        try:
            needs[job.id] = [
                _snapshot(snapshots, upload, digest)
                for upload, digest in spec.uploads
                if _Use(spec.workdir, upload, digest or batch.sweep_id) not in placed
            ]
        except FileNotFoundError as error:
            batch.results[job.id] = Impossible(f"cannot upload {describe(error)}")
        except OSError as error:
            batch.results[job.id] = Failed(describe(error))
        else:
            in_use |= dict.fromkeys(uses, job.id)
    return needs


def _uses(spec: Spec, sweep_id: int) -> list[_Use]:
    shared = () if spec.has_own_directory else spec.uploads
    return [_Use(spec.workdir, upload, digest or sweep_id) for upload, digest in shared]


def _conflict(own: Sequence[_Use], in_use: Mapping[_Use, int]) -> str | None:
    """Say which job needs other files than this one, under the same name in the same directory."""
    for use in own:
        for other, job_id in in_use.items():
            is_same_place = other.workdir == use.workdir and other.upload.overlaps(use.upload)
            if is_same_place and other not in own:
                return f"job {job_id} still needs another {other.upload.name} in {use.workdir}"
    return None


def _snapshot(snapshots: Snapshots, upload: Upload, digest: str) -> str:
    """Return the digest of a snapshot that exists on this machine, or raise `OSError`."""
    digest = snapshots.take(upload).digest if digest == LATE else digest
    snapshots.path_of(digest).stat()
    return digest


def _placement(job: JobSnapshot, spec: Spec, digest: str, size: int) -> Placement:
    is_shared = spec.has_task_directories and size > LARGEST_COPY
    shared = PurePath(spec.workdir, "uploads") if is_shared else None
    return Placement(digest, spec.directory_of(job.array_index), spec.has_own_directory, shared)
