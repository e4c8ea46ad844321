"""This module removes old jobs: first their rows, then the files that no other job uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.core.errors import TrackerError
from tracker.hosts.base import HostDownError
from tracker.hosts.local import LocalHost
from tracker.hosts.operations import Read, Remove, Stat
from tracker.intake.catching_up.check import catch_up
from tracker.jobfiles import environments
from tracker.jobfiles.scripts import stored_copy
from tracker.jobfiles.wrapper import job_directory
from tracker.operations import prune_transfers
from tracker.operations.prune_calls import prune_calls
from tracker.store import ids, journal, provenance, pruning, submissions
from tracker.store.database import Database
from tracker.store.pruning import Pruned

_MIN_SCRIPT_AGE = timedelta(minutes=10)
"""A newer script is kept, because it may belong to a submission that has not committed yet."""


def prune(context: Context, older_than: timedelta, *, dry_run: bool) -> int:
    """Remove the jobs that ended more than `older_than` ago, and return their number.

    `store.pruning` decides which of them must stay. With `dry_run`, only count the jobs. Those
    of a cluster that cannot be reached stay too, and `TrackerError` then says so at the end.
    """
    catch_up(context)
    now = context.now()
    with context.database.read() as connection:
        old = pruning.candidates(connection, now - older_than, now)
    if dry_run:
        return len(old)
    submissions.delete_abandoned(context.database, now)
    old, outages = _on_reachable_hosts(context, old)
    pruned: list[Pruned] = []
    try:
        for batch in context.database.batches(old):
            with context.database.write() as connection:
                deleted = pruning.delete(connection, batch, now - older_than, now)
            pruned += deleted
    finally:
        if pruned:
            _remove_files(context, pruned)
    prune_calls(context, pruned, older_than)
    _prune_journal(context.database, now - older_than, {job.id for job in pruned})
    if outages:
        raise TrackerError(f"{'; '.join(outages)}. Of the other jobs, {len(pruned):,} were removed")
    return len(pruned)


def _on_reachable_hosts(context: Context, job_ids: list[int]) -> tuple[list[int], list[str]]:
    """Leave out the jobs whose files would stay behind for ever, and say why for each cluster."""
    with context.database.read() as connection:
        clusters = pruning.clusters_of(connection, job_ids)
    outages = {}
    for name in sorted(set(clusters.values())):
        if (host := context.host_of(name)).is_remote:
            try:
                host.perform([Stat(host.state_dir)])
            except HostDownError as error:
                outages[name] = f"the jobs of {name} are kept until it can be reached ({error})"
    return [id_ for id_ in job_ids if clusters.get(id_) not in outages], list(outages.values())


def _prune_journal(database: Database, before: datetime, job_ids: set[int]) -> None:
    """Prune provenance and the journal, after repeating there which ids have been given out."""
    with database.write() as connection:
        unused = provenance.delete_unused(connection)
        position = journal.position_of(connection)
        journal.record(connection, "ids", list(ids.last(connection).items()))
    if database.journal and position:
        database.journal.prune(position, before, job_ids | unused)


def _remove_files(context: Context, pruned: Sequence[Pruned]) -> None:
    state_dir = context.config.state_dir
    directories = {job.array_id or job.id: job.cluster for job in pruned}
    files = {
        environments.file_of(state_dir, spec.environment) for job in pruned for spec in job.specs
    }
    scripts = {spec.script: job.cluster for job in pruned for spec in job.specs if spec.script}
    in_use = prune_transfers.InUse()
    with context.database.read() as connection:
        for array_id, spec in pruning.remaining(connection):
            in_use.add(spec)
            directories.pop(array_id or 0, None)
            files.discard(environments.file_of(state_dir, spec.environment))
            scripts.pop(spec.script or "", None)

    for cluster in {job.cluster for job in pruned}:
        own_host = context.host_of(cluster)
        own = [id_ for id_, name in directories.items() if name == cluster]
        old = list(_old_scripts(context, [s for s, name in scripts.items() if name == cluster]))
        # Hooks leave their logs here, even if the job ran on another host.
        for host in {own_host, own_host.local}:
            paths = [job_directory(host.state_dir, id_) for id_ in own]
            copies = [stored_copy(host.state_dir, script) for script in old]
            host.perform(map(Remove, [*paths, *copies]))
            host.perform(Remove(copy.parent, only_if_empty=True) for copy in copies)
    LocalHost(state_dir).perform(map(Remove, files))
    prune_transfers.remove(context, pruned, in_use)

    native_ids: dict[str, list[str]] = defaultdict(list)
    for job in pruned:
        native_ids[job.cluster] += job.native_ids
    for name in native_ids.keys() & context.clusters.keys():
        context.clusters[name].forget(native_ids[name])


def _old_scripts(context: Context, scripts: Sequence[str]) -> Iterator[str]:
    state_dir, before = context.config.state_dir, context.now() - _MIN_SCRIPT_AGE
    reads = {script: Read(stored_copy(state_dir, script), 0) for script in scripts}
    outcomes = LocalHost(state_dir).perform(reads.values())
    for script, read in reads.items():
        with suppress(OSError):
            if outcomes[read].modified < before.timestamp():
                yield script
