"""Polls a source, and stores what it has found together with how far it has got."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Event

from tracker import log
from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.views import Job
from tracker.duties import adopt, follow
from tracker.duties.context import Context
from tracker.schedulers.base import CouldNotTellError
from tracker.sources.base import MOST_SIGHTINGS, Findings, Situation
from tracker.sources.registry import AnySource
from tracker.store import clusters, jobs, leases, queries
from tracker.store.clusters import Health
from tracker.store.leases import Lease


def gather(context: Context, source: AnySource, lease: Lease, stopping: Event) -> None:
    """Until the source has no more to say."""
    began = context.now()
    with context.database.read() as connection:
        before = clusters.health_of(connection, lease.name)
    try:
        while (found := _poll(context, source, lease)).more and not stopping.is_set():
            pass
    except (CouldNotTellError, InputError) as error:
        health = replace(before, polled_at=began, error=str(error))
    else:
        health = Health(polled_at=began, reached_at=began, error=found.error)
    with lease.write() as connection:
        clusters.set_health(connection, lease.name, health)
    if health.error and health.error != before.error:
        log.warning("poll_failed", source=source.name, error=health.error)
    elif before.error and not health.error:
        log.info("poll_recovered", source=source.name)


def situation(context: Context, source: AnySource) -> Situation:
    def live() -> Sequence[Job]:
        with context.database.read() as connection:
            return queries.live_from(connection, source.name, source.cluster.name)

    with context.database.read() as connection:
        cursor = clusters.cursor(connection, leases.for_source(source.name))
    return Situation(context.now(), cursor, live)


def _poll(context: Context, source: AnySource, lease: Lease) -> Findings:
    asked = situation(context, source)
    found = source.poll(asked)
    adopt.take_in(context, lease, source.cluster, source.name, found.listings, found.terms)
    if found.sightings or found.cursor != asked.cursor:
        batches = list(chunks(found.sightings, MOST_SIGHTINGS)) or [()]
        for batch in batches:
            with lease.write() as connection:
                steps = follow.apply(context, connection, source, batch, found.terms)
                if batch is batches[-1]:
                    clusters.set_cursor(connection, lease.name, found.cursor)
            jobs.announce(steps)
    return found
