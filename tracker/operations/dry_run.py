"""This module describes what a pass would do.

It queries schedulers and sources, and changes nothing.
"""

from collections.abc import Iterator
from threading import Event

from tracker.context import Context
from tracker.core.arrays import MAX_JOBS, as_ranges
from tracker.core.states import EffectStatus
from tracker.engine import (
    admit,
    poll_source,
    reconcile,
    reopen,
    resync,
    send_actions,
    submission_plan,
    submit,
    verify,
)
from tracker.engine.poll import Poll
from tracker.intake import adopt
from tracker.schedulers.registry import Cluster
from tracker.sources.base import FAILURES, PollResult
from tracker.sources.registry import AnySource
from tracker.status import health
from tracker.store import jobs, leases, outbox, reports, transfers


def dry_run(context: Context) -> Iterator[str]:
    """Yield one line for each thing that a pass would do, and for each query that fails."""
    for source in context.sources.values():
        try:
            yield from (
                f"{source.name}: would {action}" for action in _describe_source(context, source)
            )
        except FAILURES as error:
            yield f"{source.name}: could not tell: {error}"

    admission = admit.plan(context)
    for job_id, why in admission.failed_dependencies.items():
        yield f"job {job_id}: would be cancelled, since {why}"
    for job_id in admission.admitted:
        yield f"job {job_id}: would be admitted, then prepared if necessary, and submitted"
    with context.database.read() as connection:
        hooks = outbox.waiting(connection, outbox.HOOKS)
    for hook in hooks:
        yield f"job {hook.job_id}: would run its {hook.kind} to completion"

    with context.database.read() as connection:
        unverified = jobs.unverified(connection)
        waiting = transfers.waiting(connection)
    for job_id in sorted(unverified):
        yield f"job {job_id}: would have its verdict verified"
    for job in waiting:
        yield f"job {job.job_id}: would have its files {job.direction}ed"

    with context.database.read() as connection:
        backlogs = reports.backlogs(connection)
    for name, reporter in context.reporters.items():
        if backlog := backlogs.get(leases.for_reporter(name)):
            yield f"{name}: would be sent its waiting reports ({backlog.waiting:,})"
        try:
            for correction in resync.plan(context, reporter) if reporter.resync_interval else ():
                yield f"{name}: would {correction.description}"
        except resync.FAILURES as error:
            yield f"{name}: could not tell: {error}"

    for status in health.clusters(context):
        if status.name in context.clusters:
            yield from _describe_cluster(context, context.clusters[status.name])


def _describe_source(context: Context, source: AnySource) -> Iterator[str]:
    found = source.poll(poll_source.poll_input(context, source)) or PollResult()
    found = poll_source.without_paused_work(context, source, found)
    if found.error:
        yield f"report that {found.error}"
    for job, *_ in adopt.untracked(context, source.cluster, found.adoptions):
        yield f"adopt {job.native_id} ({job.name})"
    for request, _, problem, purpose in found.to_submit:
        what = f"{request.name} {purpose or f'({request.key})'}"
        flags = " ".join(request.scheduler_options)
        yield f"reject {what}: {problem}" if problem else f"submit {what} {flags}".rstrip()
    for job_id, name, _, note in found.descriptions:
        if note:
            yield f"name job {job_id} {name!r}, since {note}"
    yield from filter(None, (errand.description for errand in found.errands))
    for job_id, why in found.cancels.items():
        yield f"cancel job {job_id}: {why}"
    for job_id, _, final in verify.after_poll(context, source, Event()):
        yield f"end job {job_id} as {final.state}: {final.detail}"
    if found.observations:
        number = len({observation.record.native_id for observation in found.observations})
        yield f"apply observations of {number:,} jobs{', and read more' if found.more else ''}"


def _describe_cluster(context: Context, cluster: Cluster) -> Iterator[str]:
    planned = submission_plan.plan(context, cluster, MAX_JOBS)
    planned, deferred = submit.amended(context, cluster, planned, context.now())
    for job_id, deferral in deferred.items():
        yield f"job {job_id}: would wait, since {deferral.why}"
    for item in planned:
        note = item.note
        which = f"job{'s' if item.ids[1:] else ''} {as_ranges(item.ids)}"
        yield f"{which}: would be submitted to {cluster.name}{f' ({note})' if note else ''}"

    poll = Poll.of_all(context, cluster)
    settled = set()
    for update in (update for batch in poll.updates() for update in batch):
        job = update.job
        if update.settled:
            settled.add(job.id)
        if update.history:
            events = ", ".join(change.event for change in update.history)
            yield f"job {job.id}: would go from {update.base.state} to {job.state} ({events})"
        elif update.base.in_flight:
            yield f"job {job.id}: its submission is not in the queue, and would be abandoned"
        for effect in update.effects:
            if effect.status is EffectStatus.WAITING:
                yield f"job {job.id}: would be sent a {effect.action}"
        for hook in update.hooks:
            yield f"job {job.id}: would run its {hook}"
    for error in poll.errors:
        yield f"{cluster.name}: could not tell: {error}"
    for update in reopen.updates_for(poll, reopen.find_returned(poll)):
        yield f"job {update.job.id}: is back in the queue, and would be tracked again"
    for record, job_id in reconcile.find_orphans(context, poll).items():
        yield f"job {job_id}: its orphan submission {record.native_id} would be cancelled"
    for (action, _), effects in send_actions.sendable(context, cluster.name, poll).items():
        for due in effects:
            if due.job_id not in settled:
                yield f"job {due.job_id}: would be sent a {action}"
