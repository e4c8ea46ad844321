"""Polls a source, and stores what it has found together with its cursor."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from threading import Event

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.chunks import chunks
from tracker.core.errors import InputError
from tracker.core.identity import ANYONE
from tracker.core.job import Targets
from tracker.core.policy import Policy
from tracker.core.public import Job
from tracker.core.records import Description, Observation
from tracker.core.spec import Spec
from tracker.core.states import Action, Reason, Trouble
from tracker.engine import errands, verify
from tracker.intake import adopt, create, from_source, subscriptions
from tracker.intake.create import as_name
from tracker.jobfiles import wrapper
from tracker.lifecycle import control
from tracker.lifecycle.events import Event as JobEvent
from tracker.lifecycle.machine import JobUpdate
from tracker.lifecycle.observations import apply_observation, begin_tracking
from tracker.reconfigure import locations
from tracker.reporters.base import JobFacts
from tracker.sources.base import (
    FAILURES,
    MAX_OBSERVATIONS,
    ActiveJob,
    PollInput,
    PollResult,
)
from tracker.sources.registry import AnySource
from tracker.store import (
    components,
    descriptions,
    jobs,
    leases,
    native_ids,
    new_jobs,
    pauses,
    queries,
)
from tracker.store.components import Health
from tracker.store.database import lock_inserts
from tracker.store.leases import Lease
from tracker.store.new_jobs import NewJob
from tracker.system import log

_POLICY = Policy(adopted=True, read_only=True)


def poll_source(
    context: Context,
    source: AnySource,
    lease: Lease,
    stopping: Event,
    after_each: Callable[[], None] = lambda: None,
) -> None:
    """Poll a source until it has nothing more, and record its health.

    `after_each` is called after each poll that leaves more to fetch.
    """
    began = context.now()
    with context.database.read() as connection:
        before = components.health_of(connection, lease.name)
    try:
        while (
            (result := _poll(context, source, lease, stopping))
            and result.more
            and not stopping.is_set()
        ):
            after_each()
    except FAILURES as error:
        trouble = Trouble.MISCONFIGURED if isinstance(error, InputError) else None
        health = replace(before, polled_at=began, error=str(error), trouble=trouble)
    else:
        if result is None:
            return
        trouble = result.trouble if result.error else None
        health = Health(polled_at=began, reached_at=began, error=result.error, trouble=trouble)
    if health.error and stopping.is_set():  # The error may come from our own shutdown.
        return
    health = replace(health, poll_seconds=(context.now() - began).total_seconds())
    with lease.write() as connection:
        components.set_health(connection, lease.name, health)
    if health.error and health.error != before.error:
        log.warning("poll_failed", source=source.name, error=health.error)
    elif before.error and not health.error:
        log.info("poll_recovered", source=source.name)


def poll_input(context: Context, source: AnySource) -> PollInput:
    """Collect what a source is given for a poll."""

    def live(*, elsewhere: bool = False) -> Sequence[ActiveJob]:
        with context.database.read() as connection:
            verdicts = jobs.verdicts(connection)
            result = queries.live_from(
                connection, source.name, source.cluster.name, elsewhere=elsewhere
            )
        return [ActiveJob(job, verdicts.get(job.id)) for job in result]

    def known(keys: Sequence[str]) -> set[str]:
        with context.database.read() as connection:
            # A source that has been renamed must not submit its live jobs again.
            others = {*context.sources, create.SOURCE, adopt.SOURCE}
            left_behind = new_jobs.live_keys(connection, source.cluster.name, keys, not_from=others)
            return new_jobs.known_keys(connection, source.name, keys) | left_behind

    def recent(after: int, keys: Sequence[str]) -> Sequence[Job]:
        with context.database.read() as connection:
            return queries.recent_from(connection, source.name, after, keys)

    with context.database.read() as connection:
        cursor = components.cursor(connection, leases.for_source(source.name))
    return PollInput(context.now(), cursor, live, known, recent, partial(live, elsewhere=True))


def has_news(context: Context, source: AnySource) -> bool:
    """Return whether a source wants a poll before its time. Only a poll reports a failure."""
    try:
        return source.has_news(poll_input(context, source))
    except FAILURES:
        return False


def without_paused_work(context: Context, source: AnySource, result: PollResult) -> PollResult:
    """Leave out the new work that a pause forbids. A later poll will find it again.

    If only the cluster is paused, jobs are still adopted, unless the tracker would release them.
    """
    with context.database.read() as connection:
        paused = pauses.current(connection)
    if leases.for_source(source.name) in paused:
        return replace(result, to_submit=(), adoptions=())
    if leases.for_cluster(source.cluster.name) in paused:
        only_watched = [found for found in result.adoptions if not found.policy.handed_over]
        return replace(result, to_submit=(), adoptions=only_watched)
    return result


def apply_observations(
    context: Context,
    connection: sa.Connection,
    source: AnySource,
    observations: Sequence[Observation],
    labels: Mapping[str, str],
) -> list[JobUpdate]:
    """Apply observations to their jobs, and start to track the jobs that are new.

    This runs in the caller's transaction. Jobs that are tracked in some other way are left
    unchanged.
    """
    if not observations:
        return []
    by_job: dict[str, list[Observation]] = defaultdict(list)
    for observation in observations:
        by_job[observation.record.native_id].append(observation)
    cluster, now = source.cluster, context.now()

    lock_inserts(connection)
    first_records = [events[0].record._replace(uid=ANYONE) for events in by_job.values()]
    known = native_ids.tracked(connection, cluster.name, first_records)
    owners = native_ids.followed(connection, source.name, list(known.values()))
    ours = {id_: by_job[native_id] for native_id, id_ in known.items() if id_ in owners}
    late_names = {id_: _names(events) for id_, events in ours.items() if owners[id_] == ANYONE}
    native_ids.rename(connection, {id_: n for id_, n in late_names.items() if n[0] != ANYONE})

    unknown = [events for native_id, events in by_job.items() if native_id not in known]
    facts = JobFacts(cluster.name, source.name, None, labels)
    targets = subscriptions.targets(context, facts)
    new = [_new_job(facts, targets, events) for events in unknown]
    ours |= zip(new_jobs.insert(connection, source.name, new, now).ids, unknown, strict=True)

    updates = jobs.begin_updates(connection, list(ours), now)
    for update in updates:
        events = ours[update.job.id]
        if update.job.latest is None:
            begin_tracking(update, events[0], wrapper.new_token())
        for observation in events:
            apply_observation(update, observation, cluster.settings.lost_after)
    jobs.write(connection, updates)
    return updates


def _poll(context: Context, source: AnySource, lease: Lease, stopping: Event) -> PollResult | None:
    """Poll once, and act on the result.

    The cursor is committed together with the observations. Everything else is found again by the
    next poll if it is not stored.
    """
    locations.verify(context, source.cluster)
    given = poll_input(context, source)
    if (result := source.poll(given)) is None:
        return None
    result = without_paused_work(context, source, result)
    _describe(context, lease, result.descriptions)
    verify.conclude(context, lease, verify.after_poll(context, source, stopping))
    _cancel(context, source, lease, result.cancels)
    adopt.from_source(context, lease, source.cluster, source.name, result.adoptions)
    result = errands.run(result, stopping)
    if not stopping.is_set() or not result.errands:  # The jobs may need an errand that was skipped.
        from_source.store_jobs(context, lease, source.name, result.to_submit)
    cursor = result.cursor() if callable(result.cursor) else result.cursor
    if result.observations or cursor != given.cursor:
        locations.claim_scheduler(context, source.cluster)
        batches = list(chunks(result.observations, MAX_OBSERVATIONS)) or [()]
        for batch in batches:
            with lease.write() as connection:
                updates = apply_observations(context, connection, source, batch, result.labels)
                if batch is batches[-1]:
                    components.set_cursor(connection, lease.name, cursor)
            jobs.log_transitions(updates)
    return result


def _describe(context: Context, lease: Lease, described: Sequence[Description]) -> None:
    for batch in lease.batches(described):
        notes = {job_id: note for job_id, *_, note in batch}
        with lease.write() as connection:
            updates = jobs.begin_updates(connection, list(notes), context.now())
            descriptions.put(connection, batch)
            for update in updates:
                if note := notes[update.job.id]:
                    update.fire(JobEvent("note", detail=note))
            jobs.write(connection, updates)
        jobs.log_transitions(updates)


def _cancel(context: Context, source: AnySource, lease: Lease, causes: Mapping[int, str]) -> None:
    """Ask for the cancel of jobs that the source no longer wants."""

    def decide(update: JobUpdate) -> None:
        job, cause = update.job, causes[update.job.id]
        if event := control.event_for(job, Action.CANCEL, source.name, Reason.UPSTREAM, cause):
            update.fire(event)

    updates = jobs.update_locked(lease, sorted(causes), context.now(), decide)
    # The cluster's worker is woken only now, so that it sends all the cancels in one batch.
    if any(update.changed for update in updates):
        with lease.write() as connection:
            components.wake(connection, [source.cluster.name])


def _names(observations: Sequence[Observation]) -> tuple[str, str]:
    """Return the owner's name and the job's name, as far as the observations give them."""
    owner = next((observation.owner for observation in observations if observation.owner), ANYONE)
    name = next((s.name for s in observations if s.name), observations[0].record.native_id)
    return as_name(owner), as_name(name)


def _new_job(
    facts: JobFacts, targets: Targets | None, observations: Sequence[Observation]
) -> NewJob:
    owner, name = _names(observations)
    return NewJob(
        key=None,
        cluster=facts.cluster,
        owner=owner,
        group=None,
        labels=facts.labels,
        targets=targets,
        spec=Spec(name=name, argv=(), workdir="", environment=""),
        policy=_POLICY,
        fingerprint="",
        followed=True,
    )
