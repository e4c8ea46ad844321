"""This module removes the work directories and the snapshots that only pruned jobs were using."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePath

from tracker.context import Context
from tracker.core.spec import Spec
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Collect, Content, Remove
from tracker.jobfiles.transfers.snapshots import archive_of, store_of
from tracker.store.pruning import Pruned

_FORGOTTEN_AFTER = timedelta(days=1)
"""A file that no job names after this long was left by a crash, or by a submission that failed."""


class InUse:
    """The snapshots and the directories that the remaining jobs name."""

    def __init__(self) -> None:
        self.digests: set[str] = set()
        self._workdirs: set[str] = set()

    def add(self, spec: Spec) -> None:
        self.digests.update(spec.upload_digests)
        self._workdirs.add(spec.workdir)

    def directories(self) -> set[PurePath]:
        """Return the work directories, and all those that contain one."""
        return {it for path in map(PurePath, self._workdirs) for it in (path, *path.parents)}


def remove(context: Context, pruned: Sequence[Pruned], in_use: InUse) -> None:
    needed = in_use.directories()
    for cluster in {job.cluster for job in pruned}.intersection(context.clusters):
        host = context.host_of(cluster)
        specs = [spec for job in pruned if job.cluster == cluster for spec in job.specs]
        paths = {PurePath(spec.workdir) for spec in specs if spec.has_own_directory} - needed
        if host.is_remote:  # If a new job needs one of these archives, it is sent again.
            archives = [archive_of(host.state_dir, it) for it in _digests(specs) - in_use.digests]
            paths.update(archives, (archive.with_suffix(".part") for archive in archives))
        host.perform(map(Remove, paths))
    _remove_snapshots(context, pruned, in_use)


def _remove_snapshots(context: Context, pruned: Sequence[Pruned], in_use: InUse) -> None:
    """Remove the unused archives here.

    One that has been stored again since its jobs ended may belong to a submission that has not
    committed yet.
    """
    host, long_ago = LocalHost(context.config.state_dir), context.now() - _FORGOTTEN_AFTER
    by_end = sorted(pruned, key=lambda job: job.ended_at)
    ends = {digest: job.ended_at for job in by_end for digest in _digests(job.specs)}
    store, unused = store_of(host.state_dir), []
    with suppress(OSError):
        for name, file in host.do(Collect(store, "*", 0)).items():
            digest = name.removesuffix(".tar")
            before = max(long_ago, ends.get(digest, long_ago)).timestamp()
            is_old = isinstance(file, Content) and file.modified < before
            if is_old and digest not in in_use.digests:
                unused.append(store / name)
    host.perform(map(Remove, unused))


def _digests(specs: Iterable[Spec]) -> set[str]:
    return {digest for spec in specs for digest in spec.upload_digests if digest}
