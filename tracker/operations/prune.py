"""This module removes old jobs: first their rows, then the files that no other job uses."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from tracker.context import Context
from tracker.jobfiles import environments
from tracker.jobfiles.wrapper import job_directory
from tracker.store import pruning
from tracker.store.pruning import Pruned

_MIN_SCRIPT_AGE = timedelta(minutes=10)
"""A newer script is kept, because it may belong to a submission that has not committed yet."""


def prune(context: Context, older_than: timedelta, *, dry_run: bool) -> int:
    """Remove the jobs that ended more than `older_than` ago, and return their number.

    `store.pruning` decides which of them must stay. With `dry_run`, only count the jobs.
    """
    now = context.now()
    with context.database.read() as connection:
        ids = pruning.candidates(connection, now - older_than, now)
    if dry_run:
        return len(ids)
    pruned: list[Pruned] = []
    try:
        for batch in context.database.batches(ids):
            with context.database.write() as connection:
                deleted = pruning.delete(connection, batch, now - older_than, now)
            pruned += deleted
    finally:
        if pruned:
            _remove_files(context, pruned)
    return len(pruned)


def _remove_files(context: Context, pruned: Sequence[Pruned]) -> None:
    state_dir = context.config.state_dir
    directory_ids = {job.array_id or job.id for job in pruned}
    files = {environments.file_of(state_dir, job.spec.environment) for job in pruned}
    scripts = {job.spec.script for job in pruned}
    with context.database.read() as connection:
        for array_id, spec in pruning.remaining(connection):
            directory_ids.discard(array_id or 0)
            files.discard(environments.file_of(state_dir, spec.environment))
            scripts.discard(spec.script)

    for directory_id in directory_ids:
        shutil.rmtree(job_directory(state_dir, directory_id), ignore_errors=True)
    for file in files:
        file.unlink(missing_ok=True)
    for script in map(Path, filter(None, scripts)):
        with suppress(OSError):
            if script.stat().st_mtime < (context.now() - _MIN_SCRIPT_AGE).timestamp():
                script.unlink()
                script.parent.rmdir()

    native_ids: dict[str, list[str]] = defaultdict(list)
    for job in pruned:
        native_ids[job.cluster] += job.native_ids
    for name in native_ids.keys() & context.clusters.keys():
        context.clusters[name].forget(native_ids[name])
