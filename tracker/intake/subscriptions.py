"""This module decides which reporters are told about a job.

The subscription is stored with the job, so that every process queues the same reports.
"""

from datetime import timedelta

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.core.job import Targets
from tracker.core.notifications import EXAMPLE_URL
from tracker.core.policy import Policy
from tracker.reporters.base import JobFacts
from tracker.store import leases, reports
from tracker.store.reports import Subscription

_GIVE_UP_AFTER = timedelta(days=1)


def targets(context: Context, job: JobFacts) -> Targets | None:
    """Return the topics that each reporter wants for a job, or None if no reporter wants any."""
    topics = ((name, reporter.topics(job)) for name, reporter in context.reporters.items())
    return {
        leases.for_reporter(name): tuple(sorted(wanted)) for name, wanted in topics if wanted
    } or None


def require_notifier(context: Context, job: JobFacts) -> None:
    """Raise `InputError` if the job asks for a notification that no reporter would send."""
    notifiers = {name: it for name, it in context.reporters.items() if it.is_for_people}
    if not job.notify or any(notifier.topics(job) for notifier in notifiers.values()):
        return
    if notifiers:
        raise InputError(
            "--notify would tell nobody, because this job does not pass the filters of "
            f"[reporters.{next(iter(notifiers))}], or of any other notify reporter"
        )
    name = "notify" if "me" in context.reporters else "me"
    raise InputError(
        f"--notify needs a reporter of kind notify. Add these lines to {context.config.origin.path}"
        ", with your own apprise URL for mail, Slack, Teams, ntfy or another service:\n\n"
        f'[reporters.{name}]\nkind = "notify"\nurl = "{EXAMPLE_URL}"'
    )


def facts_of(job: Subscription) -> JobFacts:
    notify = Policy.from_json(job.policy).notify if job.policy else None
    return JobFacts(job.cluster, job.source, job.group_name, job.labels, notify)


def refresh(context: Context) -> None:
    """Bring the subscriptions of live jobs up to date with the settings.

    Reporters that only another daemon has are left alone. Reports for a reporter that is neither in
    the settings nor run by another process are given up after a day.
    """
    ours = set(map(leases.for_reporter, context.reporters))
    with context.database.read() as connection:
        live = reports.subscriptions(connection, context.clusters) if ours else []
        unconfigured = (
            reports.backlogs(connection).keys() - ours - leases.holders(connection).keys()
        )
    changed = []
    for job in live:
        others = {name: topics for name, topics in (job.targets or {}).items() if name not in ours}
        wanted = {**others, **(targets(context, facts_of(job)) or {})} or None
        if wanted != job.targets:
            changed.append((job.job_id, wanted))
    for batch in context.database.batches(changed):
        with context.database.write() as connection:
            reports.set_targets(connection, batch)
    for target in unconfigured:
        with context.database.write() as connection:
            reports.note_outage(connection, target, "it is not in the settings", context.now())
            reports.give_up(connection, target, context.now() - _GIVE_UP_AFTER)
