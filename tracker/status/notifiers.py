"""This module warns a person who has asked for a notification that may not arrive."""

from collections.abc import Iterator, Sequence

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.reporters.base import AnyReporter
from tracker.store import leases, notifications, queries
from tracker.store.new_jobs import NewJob


def with_bad_url(context: Context, jobs: Sequence[NewJob]) -> Iterator[str]:
    """Yield a warning for each of the jobs' notifiers whose URL is missing or invalid here.

    A daemon has an environment of its own, so for its notifiers only its own word counts.
    """
    for notifier in _without_daemon(context, jobs):
        try:
            notifier.check_secrets()
        except InputError as error:
            yield f"Warning: {notifier.name} cannot send the notification: {error}"


def without_sender(context: Context, ids: Sequence[int], jobs: Sequence[NewJob]) -> Iterator[str]:
    """Yield a warning if one of the jobs is live, and no daemon works for one of its notifiers."""
    if not (names := [notifier.name for notifier in _without_daemon(context, jobs)]):
        return
    with context.database.read() as connection:
        is_live = bool(queries.clusters_of_live(connection, ids))
    if is_live:
        yield (
            f"Warning: no daemon is running for the reporter {', '.join(names)}, so nobody will "
            "send the notification, unless a command waits for the jobs. Start one with "
            "`tracker run --detach`."
        )


def left_unsent(context: Context) -> Iterator[str]:
    """Yield a warning for each notifier that has notifications waiting, and nobody to send them."""
    for name, reporter in context.reporters.items():
        if reporter.is_for_people:
            target = leases.for_reporter(name)
            with context.database.read() as connection:
                is_unattended = target not in leases.holders(connection)
                is_waiting = is_unattended and notifications.is_owed(connection, target)
            if is_waiting:
                yield (
                    f"Warning: a notification to {name} has not been sent yet. A daemon keeps "
                    "trying; start one with `tracker run --detach`."
                )


def _without_daemon(context: Context, jobs: Sequence[NewJob]) -> list[AnyReporter]:
    targets = {target for job in jobs if job.policy.notify for target in job.targets or ()}
    if not targets:
        return []
    with context.database.read() as connection:
        holders = leases.holders(connection)
    targets -= {lease for lease, holder in holders.items() if holder.role == "daemon"}
    return [
        reporter
        for name, reporter in context.reporters.items()
        if reporter.is_for_people and leases.for_reporter(name) in targets
    ]
