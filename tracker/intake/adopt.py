"""This module adopts jobs: it starts to track jobs that someone else submitted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError, TrackerError
from tracker.core.identity import short_forms
from tracker.core.records import AdoptableJob
from tracker.core.request import AdoptRequest
from tracker.core.spec import Spec
from tracker.hosts.base import Host
from tracker.intake import paths, subscriptions
from tracker.intake.catching_up.check import catch_up
from tracker.intake.create import as_name
from tracker.jobfiles import output_patterns, wrapper
from tracker.jobfiles.environments import EnvironmentFile
from tracker.lifecycle import adoption
from tracker.reconfigure import locations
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
    """Adopt the jobs with these native ids, and return the tracker's ids for them.

    A native id may leave out its task, proc or server. If any of them matches no job, raise
    `JobNotFoundError` and adopt nothing.
    """
    check_request(cluster, request)
    with _querying(cluster):
        adoptable = cluster.look_up(
            native_ids, absolute_pattern(cluster.host, request.scheduler_log)
        )
    found = match(native_ids, adoptable)
    if missing := [native_id for native_id, matches in found.items() if not matches]:
        raise not_found(cluster, missing[0], request)
    in_order = {job.native_id: job for matches in found.values() for job in matches}
    return store(context, cluster, as_requested(list(in_order.values()), request))


def by_name(
    context: Context, cluster: Cluster, glob: str, request: AdoptRequest, *, all_users: bool
) -> list[int]:
    """Adopt the queued or running jobs whose names match a glob, and return their ids."""
    check_request(cluster, request)
    with _querying(cluster):
        adoptable = queue.named(cluster, glob, all_users=all_users)
    return store(context, cluster, as_requested(_sort_by_native_id(adoptable), request))


def from_source(
    context: Context, lease: Lease, cluster: Cluster, source: str, found: Sequence[Adoption]
) -> None:
    """Adopt the jobs that a source has found, except those that are already tracked."""
    new = sorted(untracked(context, cluster, found), key=lambda item: _sort_key(item.listing))
    _adopt(context, lease, cluster, source, new)


def untracked(context: Context, cluster: Cluster, found: Sequence[Adoption]) -> list[Adoption]:
    """Return the adoptions whose jobs are not tracked yet."""
    with context.database.read() as connection:
        known = native_ids.tracked(
            connection, cluster.name, [item.listing.records[0] for item in found]
        )
    return [item for item in found if item.listing.native_id not in known]


def check_request(cluster: Cluster, request: AdoptRequest) -> None:
    """Raise `InputError` if the request does not suit the cluster."""
    if request.scheduler_log and not cluster.keeps_outcomes_in_logs:
        raise InputError(f"{cluster.name} reports how its jobs end, so it takes no scheduler log")


def match(
    native_ids: Iterable[str], adoptable: Sequence[AdoptableJob]
) -> dict[str, list[AdoptableJob]]:
    """Return the jobs that each native id stands for, as a person may have typed it."""
    found: dict[str, list[AdoptableJob]] = {native_id: [] for native_id in native_ids}
    for job in _sort_by_native_id(adoptable):
        for given in found.keys() & short_forms(job.native_id):
            found[given].append(job)
    return found


def not_found(cluster: Cluster, native_id: str, request: AdoptRequest) -> JobNotFoundError:
    where = "its queue or accounting"
    if request.scheduler_log:
        where = f"its queue or in {request.scheduler_log}"
    elif cluster.keeps_outcomes_in_logs:
        where = "its queue; if it has ended, give its --scheduler-log"
    return JobNotFoundError(f"{cluster.name} knows no job {native_id}, in {where}")


def cannot_ask(cluster: Cluster, error: QueryFailedError) -> TrackerError:
    return TrackerError(f"cannot ask {cluster.name}: {error}")


def as_requested(adoptable: Sequence[AdoptableJob], request: AdoptRequest) -> list[Adoption]:
    """Pair each job with the request. Raise `InputError` if the request cannot apply to them."""
    if request.key and len(adoptable) > 1:
        raise InputError(f"a key names one job, and there are {len(adoptable)} to adopt")
    if request.cleanup and any(job.records[-1].uid for job in adoptable):
        raise InputError("a cleanup cannot be run in another user's work directory")
    return [Adoption(job, request) for job in adoptable]


def store(context: Context, cluster: Cluster, found: Sequence[Adoption]) -> list[int]:
    """Store the jobs that a person or a program has asked for, and return their ids."""
    catch_up(context)
    environment = _save_environment(context) if any(item.request.cleanup for item in found) else ""
    return _adopt(context, context.database, cluster, SOURCE, found, environment)


@contextmanager
def _querying(cluster: Cluster) -> Iterator[None]:
    try:
        yield
    except QueryFailedError as error:
        raise cannot_ask(cluster, error) from None


def _adopt(
    context: Context,
    writer: Lease | Database,
    cluster: Cluster,
    source: str,
    found: Sequence[Adoption],
    environment: str = "",
) -> list[int]:
    """Store each job that is not tracked yet, and return the ids of all the jobs, in order."""
    if found:
        locations.claim_cluster(context, cluster)
    ids: dict[str, int] = {}
    for batch in writer.batches(found):
        with writer.write() as connection:
            lock_inserts(connection)
            ids |= native_ids.tracked(
                connection, cluster.name, [item.listing.records[0] for item in batch]
            )
            distinct = {item.listing.native_id: item for item in batch}
            unknown = [item for native_id, item in distinct.items() if native_id not in ids]
            new = [_new_job(context, cluster, source, item, environment) for item in unknown]
            added = new_jobs.insert(connection, source, new, context.now()).ids
            updates = jobs.begin_updates(connection, added, context.now())
            for update, item in zip(updates, unknown, strict=True):
                adoption.adopt(update, item.listing, wrapper.new_token())
                ids[item.listing.native_id] = update.job.id
            jobs.write(connection, updates)
            new_jobs.wake_workers(connection, new)
        jobs.log_transitions(updates)
    return [ids[item.listing.native_id] for item in found]


def _new_job(
    context: Context, cluster: Cluster, source: str, found: Adoption, environment: str
) -> NewJob:
    job, request, policy = found
    log = absolute_pattern(cluster.host, request.scheduler_log)
    if log:
        log = output_patterns.expand(
            log, own_id=job.native_id, name=job.name, user=job.owner, hosts=None
        )
    return NewJob(
        key=request.key,
        cluster=cluster.name,
        owner=as_name(job.owner),
        group=request.group,
        labels=request.labels,
        spec=Spec(
            name=as_name(job.name),
            argv=(),
            workdir=job.workdir,
            environment=environment,
            output=absolute_pattern(cluster.host, request.output) or job.output,
            error=absolute_pattern(cluster.host, request.error),
            cleanup=request.cleanup,
            submitted_from=_directory_for_cleanup(cluster.host) if request.cleanup else None,
        ),
        targets=subscriptions.targets(
            context, JobFacts(cluster.name, source, request.group, request.labels)
        ),
        policy=replace(
            policy,
            adopted=True,
            read_only=request.read_only or job.records[-1].uid is not None,
            gated=bool(request.group or request.cleanup),
            cleanup=bool(request.cleanup),
            # A job that has ended already must not seem to run until some daemon has done that.
            keeps_output=cluster.host.is_remote and not job.records[-1].phase.final,
            scheduler_log=log or job.scheduler_log,
        ),
        # The fingerprint is random: this job is new, so a job that has its key is a different one.
        fingerprint=wrapper.new_token(),
    )


def _directory_for_cleanup(host: Host) -> str | None:
    """Return the current directory, if the job's own is on another machine than its hook."""
    return paths.check_directory(host.local, ".", "current directory") if host.is_remote else None


def absolute_pattern(host: Host, given: str | None) -> str | None:
    if not given:
        return None
    return output_patterns.absolute(host.expand_home(given), str(host.current_directory()))


def _save_environment(context: Context) -> str:
    file = EnvironmentFile(context.config.state_dir, context.environment)
    reference = file.add({}, export=True, defaults=())
    file.save()
    return reference


def _sort_by_native_id(adoptable: Sequence[AdoptableJob]) -> list[AdoptableJob]:
    return sorted(adoptable, key=_sort_key)


def _sort_key(job: AdoptableJob) -> list[str]:
    """Return a key that sorts native ids numerically, so that `7_2` comes before `7_10`."""
    return [part.zfill(12) for part in re.split(r"[_.]", job.native_id)]
