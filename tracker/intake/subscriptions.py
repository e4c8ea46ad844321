"""Which reporters follow a job. That is stored with it, so any process queues the same reports."""

from datetime import timedelta

from tracker.context import Context
from tracker.core.job import Targets
from tracker.reporters.base import JobFacts
from tracker.store import leases, reports

_GIVE_UP_AFTER = timedelta(days=1)


def targets(context: Context, job: JobFacts) -> Targets | None:
    topics = ((name, reporter.topics(job)) for name, reporter in context.reporters.items())
    return {
        leases.for_reporter(name): tuple(sorted(wanted)) for name, wanted in topics if wanted
    } or None


def refresh(context: Context) -> None:
    """Applies changed settings to the live jobs. Another daemon's reporters are left alone."""
    ours = set(map(leases.for_reporter, context.reporters))
    with context.database.read() as connection:
        live = list(reports.subscriptions(connection, context.clusters)) if ours else []
        unconfigured = (
            reports.backlogs(connection).keys() - ours - leases.holders(connection).keys()
        )
    changed = []
    for job in live:
        others = {name: topics for name, topics in (job.targets or {}).items() if name not in ours}
        facts = JobFacts(job.cluster, job.source, job.group_name, job.labels)
        wanted = {**others, **(targets(context, facts) or {})} or None
        if wanted != job.targets:
            changed.append((job.job_id, wanted))
    for batch in context.database.batches(changed):
        with context.database.write() as connection:
            reports.set_targets(connection, batch)
    for target in unconfigured:
        with context.database.write() as connection:
            reports.note_outage(connection, target, "it is not in the settings", context.now())
            reports.give_up(connection, target, context.now() - _GIVE_UP_AFTER)
