"""Polls a source, and stores what it has found together with how far it has got."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Event

from tracker.context import Context
from tracker.core.chunks import chunks
from tracker.core.states import Action, Reason
from tracker.engine import follow
from tracker.intake import adopt, from_source
from tracker.lifecycle import control, review
from tracker.lifecycle.machine import Step
from tracker.sources.base import FAILURES, MOST_SIGHTINGS, Findings, Live, Situation
from tracker.sources.registry import AnySource
from tracker.store import components, jobs, leases, new_jobs, queries
from tracker.store.components import Health
from tracker.store.leases import Lease
from tracker.system import log


def gather(context: Context, source: AnySource, lease: Lease, stopping: Event) -> None:
    """Until the source has no more to say."""
    began = context.now()
    with context.database.read() as connection:
        before = components.health_of(connection, lease.name)
    try:
        while (found := _poll(context, source, lease)) and found.more and not stopping.is_set():
            pass
    except FAILURES as error:
        health = replace(before, polled_at=began, error=str(error))
    else:
        if found is None:
            return
        health = Health(polled_at=began, reached_at=began, error=found.error)
    if health.error and stopping.is_set():  # Then it may be we who cut it short.
        return
    health = replace(health, poll_seconds=(context.now() - began).total_seconds())
    with lease.write() as connection:
        components.set_health(connection, lease.name, health)
    if health.error and health.error != before.error:
        log.warning("poll_failed", source=source.name, error=health.error)
    elif before.error and not health.error:
        log.info("poll_recovered", source=source.name)


def situation(context: Context, source: AnySource) -> Situation:
    def live() -> Sequence[Live]:
        with context.database.read() as connection:
            verdicts = jobs.verdicts(connection)
            found = queries.live_from(connection, source.name, source.cluster.name)
        return [Live(job, verdicts.get(job.id)) for job in found]

    def known(keys: Sequence[str]) -> set[str]:
        with context.database.read() as connection:
            return new_jobs.known_keys(connection, source.name, keys)

    with context.database.read() as connection:
        cursor = components.cursor(connection, leases.for_source(source.name))
    return Situation(context.now(), cursor, live, known)


def _poll(context: Context, source: AnySource, lease: Lease) -> Findings | None:
    """The cursor goes with the sightings. All the rest is found again if it is not stored."""
    asked = situation(context, source)
    if (found := source.poll(asked)) is None:
        return None
    _steer(context, source, lease, found)
    adopt.take_in(context, lease, source.cluster, source.name, found.adoptions)
    from_source.place(context, lease, source.name, found.orders)
    if found.sightings or found.cursor != asked.cursor:
        batches = list(chunks(found.sightings, MOST_SIGHTINGS)) or [()]
        for batch in batches:
            with lease.write() as connection:
                steps = follow.apply(context, connection, source, batch, found.labels)
                if batch is batches[-1]:
                    components.set_cursor(connection, lease.name, found.cursor)
            jobs.announce(steps)
    return found


def _steer(context: Context, source: AnySource, lease: Lease, found: Findings) -> None:
    def decide(step: Step) -> None:
        job = step.job
        if job.id in found.verdicts:
            review.conclude(step, *found.verdicts[job.id])
        elif event := control.event_for(
            job, Action.CANCEL, source.name, Reason.UPSTREAM, found.cancels[job.id]
        ):
            step.fire(event)

    steps = jobs.update(lease, sorted({*found.verdicts, *found.cancels}), context.now(), decide)
    if any(step.changed for step in steps):  # Once, so that the cancels go out in one batch.
        with lease.write() as connection:
            components.nudge(connection, [source.cluster.name])
