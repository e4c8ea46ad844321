"""Starts to track jobs that someone else submitted."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError, TrackerError
from tracker.core.identity import short_forms
from tracker.core.records import AdoptableJob
from tracker.core.request import AdoptRequest
from tracker.core.spec import Spec
from tracker.intake import paths, subscriptions
from tracker.intake.create import as_name
from tracker.jobfiles import output_patterns, wrapper
from tracker.jobfiles.environments import EnvironmentFile
from tracker.lifecycle import adoption
from tracker.reporters.base import JobFacts
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.sources import queue
from tracker.sources.base import Adoption
from tracker.store import jobs, native_ids, new_jobs
from tracker.store.database import Database, lock_inserts
from tracker.store.leases import Lease
from tracker.store.new_jobs import NewJob

SOURCE = "adopt"


def by_id(
    context: Context, cluster: Cluster, native_ids: Sequence[str], request: AdoptRequest
) -> list[int]:
    """None is adopted unless all are found. An id may leave out its task, proc or server."""
    with _asking(cluster, request):
        listings = cluster.look_up(native_ids, _pattern(request.scheduler_log))
    found: dict[str, list[AdoptableJob]] = {native_id: [] for native_id in native_ids}
    for listing in _by_id(listings):
        for given in found.keys() & short_forms(listing.native_id):
            found[given].append(listing)
    if missing := [native_id for native_id, its in found.items() if not its]:
        where = "its queue; if it has ended, give its --scheduler-log"
        where = where if cluster.keeps_outcomes_in_logs else "its queue or accounts"
        raise JobNotFoundError(f"{cluster.name} knows no job {missing[0]}, in {where}")
    in_order = {listing.native_id: listing for its in found.values() for listing in its}
    return _adopt_as_requested(context, cluster, list(in_order.values()), request)


def by_name(
    context: Context, cluster: Cluster, glob: str, request: AdoptRequest, *, all_users: bool
) -> list[int]:
    with _asking(cluster, request):
        listings = queue.named(cluster, glob, all_users=all_users)
    return _adopt_as_requested(context, cluster, _by_id(listings), request)


def take_in(
    context: Context, lease: Lease, cluster: Cluster, source: str, found: Sequence[Adoption]
) -> None:
    new = sorted(untracked(context, cluster, found), key=lambda it: _order(it.listing))
    _adopt(context, lease, cluster, source, new)


def untracked(context: Context, cluster: Cluster, found: Sequence[Adoption]) -> list[Adoption]:
    with context.database.read() as connection:
        known = native_ids.tracked(
            connection, cluster.name, [it.listing.records[0] for it in found]
        )
    return [it for it in found if it.listing.native_id not in known]


@contextmanager
def _asking(cluster: Cluster, request: AdoptRequest) -> Iterator[None]:
    if request.scheduler_log and not cluster.keeps_outcomes_in_logs:
        raise InputError(f"{cluster.name} says itself how jobs end, so it takes no scheduler log")
    try:
        yield
    except QueryFailedError as error:
        raise TrackerError(f"cannot ask {cluster.name}: {error}") from None


def _adopt_as_requested(
    context: Context, cluster: Cluster, listings: Sequence[AdoptableJob], request: AdoptRequest
) -> list[int]:
    if request.key and len(listings) > 1:
        raise InputError(f"a key names one job, and there are {len(listings)} to adopt")
    if request.cleanup and any(listing.records[-1].uid for listing in listings):
        raise InputError("a cleanup cannot be run in another user's work directory")
    environment = _keep_environment(context) if request.cleanup else ""
    found = [Adoption(listing, request) for listing in listings]
    return _adopt(context, context.database, cluster, SOURCE, found, environment)


def _adopt(
    context: Context,
    writer: Lease | Database,
    cluster: Cluster,
    source: str,
    found: Sequence[Adoption],
    environment: str = "",
) -> list[int]:
    ids: dict[str, int] = {}
    for batch in writer.batches(found):
        with writer.write() as connection:
            lock_inserts(connection)
            ids |= native_ids.tracked(
                connection, cluster.name, [it.listing.records[0] for it in batch]
            )
            unknown = [it for it in batch if it.listing.native_id not in ids]
            new = [_new_job(context, cluster, source, it, environment) for it in unknown]
            added = new_jobs.insert(connection, source, new, context.now()).ids
            updates = jobs.begin_updates(connection, added, context.now())
            for update, it in zip(updates, unknown, strict=True):
                adoption.adopt(update, it.listing, wrapper.new_token())
                ids[it.listing.native_id] = update.job.id
            jobs.write(connection, updates)
            new_jobs.wake_workers(connection, new)
        jobs.log_transitions(updates)
    return [ids[it.listing.native_id] for it in found]


def _new_job(
    context: Context, cluster: Cluster, source: str, found: Adoption, environment: str
) -> NewJob:
    listing, request, policy = found
    log = _pattern(request.scheduler_log)
    if log:
        log = output_patterns.expand(
            log, own_id=listing.native_id, name=listing.name, user=listing.owner, hosts=None
        )
    return NewJob(
        key=request.key,
        cluster=cluster.name,
        owner=as_name(listing.owner),
        group=request.group,
        labels=request.labels,
        spec=Spec(
            name=as_name(listing.name),
            argv=(),
            workdir=listing.workdir,
            environment=environment,
            output=_pattern(request.output) or listing.output,
            error=_pattern(request.error),
            cleanup=request.cleanup,
        ),
        targets=subscriptions.targets(
            context, JobFacts(cluster.name, source, request.group, request.labels)
        ),
        policy=replace(
            policy,
            adopted=True,
            read_only=request.read_only or listing.records[-1].uid is not None,
            gated=bool(request.group or request.cleanup),
            cleanup=bool(request.cleanup),
            scheduler_log=log or listing.scheduler_log,
        ),
        fingerprint=wrapper.new_token(),  # It is not tracked yet, so no key can be its already.
    )


def _pattern(given: str | None) -> str | None:
    return output_patterns.absolute(paths.at_home(given), str(Path.cwd())) if given else None


def _keep_environment(context: Context) -> str:
    file = EnvironmentFile(context.config.state_dir, context.environment)
    reference = file.add({}, export=True, defaults=())
    file.save()
    return reference


def _by_id(listings: Sequence[AdoptableJob]) -> list[AdoptableJob]:
    return sorted(listings, key=_order)


def _order(listing: AdoptableJob) -> list[str]:
    return [part.zfill(12) for part in re.split(r"[_.]", listing.native_id)]
