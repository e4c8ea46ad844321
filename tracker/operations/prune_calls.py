"""This module removes the arguments of Python functions that no job needs any more."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePath

from tracker.context import Context
from tracker.hosts.base import HostDownError
from tracker.hosts.operations import Remove
from tracker.jobfiles import call_directories
from tracker.store import pruning
from tracker.store.pruning import Pruned

_MIN_AGE = timedelta(hours=1)
"""A newer directory without a job is kept, because its submission may not have committed yet."""


def prune_calls(context: Context, pruned: Sequence[Pruned], older_than: timedelta) -> None:
    """Remove the directories of the pruned jobs, and old ones whose jobs were never stored.

    What a host cannot remove now is found by its age the next time.
    """
    before = context.now() - max(older_than, _MIN_AGE)
    unused = {
        PurePath(spec.calls): job.cluster for job in pruned for spec in job.specs if spec.calls
    }
    for name, cluster in context.clusters.items():
        with suppress(OSError, HostDownError):
            unused |= dict.fromkeys(call_directories.made_before(cluster.host, before), name)
    if not unused:
        return
    with context.database.read() as connection:
        in_use = {PurePath(it.calls).name for _, it in pruning.remaining(connection) if it.calls}
    for name in set(unused.values()):
        own = (path for path in unused if unused[path] == name and path.name not in in_use)
        with suppress(HostDownError):
            context.host_of(name).perform(map(Remove, own))
