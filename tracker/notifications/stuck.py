"""This module tells a notifier what has become stuck, once for each episode.

An episode lasts for as long as `tracker stuck` lists a job or a component with the same cause. The
reporter's cursor has the episodes that were told, and is committed together with the notification.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pydantic import BaseModel

from tracker.context import Context
from tracker.core.arrays import as_ranges
from tracker.intake.subscriptions import facts_of
from tracker.notifications.wording import Writer
from tracker.reporters.notify.reporter import Notifier
from tracker.status import stuck, workers
from tracker.status.findings import Stuck
from tracker.store import components, notifications, reports
from tracker.store.leases import Lease

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = timedelta(seconds=1), timedelta(seconds=30)


class _Episodes(BaseModel):
    jobs: dict[str, str] = {}
    """The ids of the jobs that were told, as ranges, by cause."""
    components: dict[str, datetime | None] = {}
    """When each component's episode was first seen, or None once it has been told."""
    told_at: datetime | None = None


def announce(context: Context, notifier: Notifier, lease: Lease) -> datetime:
    """Queue one notification of all that is newly stuck, and return when to look again.

    Notifications are at least `stuck_after` apart, so that jobs which follow each other share one.
    """
    now, patience = context.now(), workers.stuck_after(context, None)
    items = _wanted(context, notifier, stuck.find(context))
    with context.database.read() as connection:
        before = _Episodes.model_validate_json(components.cursor(connection, lease.name) or "{}")
        last_job = notifications.last_job(connection)
    told_jobs = {cause: _from_ranges(ids) for cause, ids in before.jobs.items()}
    seen = {key: before.components.get(key, now) for key in map(_key, items) if key}

    def is_told(item: Stuck) -> bool:
        return item.job_id in told_jobs.get(item.cause, ()) if item.job_id else not seen[_key(item)]

    def has_lasted(item: Stuck) -> bool:
        """Leave out a short outage, since a component is listed from its first failed poll."""
        since = seen.get(_key(item)) if item.cause in ("unreachable", "no_daemon") else None
        return since is None or now - since >= workers.stuck_after(context, item.cluster)

    is_too_soon = before.told_at and before.told_at <= now < before.told_at + patience
    may_tell = last_job and not is_too_soon
    new = [item for item in items if may_tell and not is_told(item) and has_lasted(item)]
    after = _Episodes(
        jobs=_by_cause([*filter(is_told, items), *new]),
        components=seen | {key: None for key in map(_key, new) if key},
        told_at=now if new else before.told_at,
    )
    if after != before:
        with lease.write() as connection:
            if new and last_job:
                # Every effect belongs to a job, so one about components alone goes with the last.
                job_id = next((item.job_id for item in new if item.job_id), last_job)
                notification = Writer(context, notifier.settings).stuck(new)
                notifications.queue(connection, lease.name, job_id, "stuck", notification, now)
            components.set_cursor(connection, lease.name, after.model_dump_json())
    return now + min(max(patience, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def _wanted(context: Context, notifier: Notifier, items: Sequence[Stuck]) -> list[Stuck]:
    """Return the items that pass the notifier's filters. It cannot tell of its own outage."""
    settings = notifier.settings
    with context.database.read() as connection:
        jobs = reports.subscriptions_of(connection, [item.job_id for item in items if item.job_id])
    chosen = {job.job_id for job in jobs if settings.matches(facts_of(job))}

    def is_wanted(item: Stuck) -> bool:
        if item.job_id:
            return item.job_id in chosen
        is_elsewhere = item.cluster and settings.clusters and item.cluster not in settings.clusters
        return not is_elsewhere and item.service != f"reporter {notifier.name}"

    return list(filter(is_wanted, items))


def _key(item: Stuck) -> str:
    """Return the name of a component's episode. It is empty for a job's."""
    return "" if item.job_id else f"{item.service or item.cluster}: {item.cause}"


def _by_cause(items: Iterable[Stuck]) -> dict[str, str]:
    ids = defaultdict(set)
    for item in items:
        if item.job_id:
            ids[item.cause].add(item.job_id)
    return {cause: as_ranges(own) for cause, own in ids.items()}


def _from_ranges(text: str) -> set[int]:
    spans = (span.split("-") for span in text.split(","))
    return {id_ for span in spans for id_ in range(int(span[0]), int(span[-1]) + 1)}
