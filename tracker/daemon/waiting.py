"""Waiting for jobs. Where no daemon is at work on their clusters, the one who waits does it."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.core.errors import InputError, WaitTimeoutError
from tracker.core.public import Job, Progress
from tracker.core.states import Action, State
from tracker.core.units import format_duration
from tracker.daemon.database_outage import DatabaseOutage
from tracker.daemon.pool import WorkerPool
from tracker.operations.control import request_action
from tracker.store import components, leases, queries, reports
from tracker.store.database import DatabaseError

_TICK_SECONDS = 0.1
_REPORTS_SECONDS = 15
_LONGEST_OUTAGE_SECONDS = 600


def wait(
    context: Context, ids: Sequence[int], timeout: timedelta | None, progress: Progress | None
) -> list[Job]:
    """Until they have all ended, and have been cleaned up after."""
    jobs = _attend(context, ids, lambda live: live, timeout, progress)
    if timeout is not None and (live := [job for job in jobs if not _is_over(job)]):
        which = (
            f"job {live[0].id} is still {live[0].stage if live[0].state.ended else live[0].state}"
        )
        if len(live) > 1:
            which = f"{len(live)} jobs have not ended"
        raise WaitTimeoutError(f"gave up waiting after {format_duration(timeout)}; {which}")
    return jobs


def ask_and_confirm(
    context: Context, action: Action, ids: Sequence[int], timeout: timedelta
) -> list[Job]:
    asked_at = context.now()
    request_action(context, action, ids)
    return confirm(context, ids, asked_at, timeout)


def confirm(
    context: Context,
    ids: Sequence[int],
    since: datetime,
    timeout: timedelta,
    *,
    submit: bool = False,
) -> list[Job]:
    """Until the scheduler has done what is wished for these jobs, or plainly will not soon.

    With `submit`, pending jobs are seen into the queue as well.
    """

    def unconfirmed(jobs: Sequence[Job]) -> Sequence[Job]:
        with context.database.read() as connection:
            health = components.health(connection)
        polled = {name: h for name, h in health.items() if h.polled_at and h.polled_at > since}

        def is_awaited(job: Job) -> bool:
            if job.state.ended:
                return True  # For its cleanup.
            if job.cluster in polled and polled[job.cluster].unreachable:
                return False
            if job.state is State.PENDING and job.wish is not Action.CANCEL:
                return (submit or job.wish is not None) and job.cluster not in polled
            return job.wish is not None

        return list(filter(is_awaited, jobs))

    return _attend(context, ids, unconfirmed, timeout, None)


def _is_over(job: Job) -> bool:
    return job.state.ended and job.stage is None


def _attend(
    context: Context,
    ids: Sequence[int],
    awaited: Callable[[Sequence[Job]], Sequence[Job]],
    timeout: timedelta | None,
    progress: Progress | None,
) -> list[Job]:
    """`awaited` picks, from the jobs that are not over, those that are still waited for."""
    deadline = time.monotonic() + timeout.total_seconds() if timeout is not None else float("inf")
    jobs: dict[int, Job] = {}

    def refresh(stale: Sequence[int]) -> Sequence[Job]:
        with context.database.read() as connection:
            fresh = queries.get(connection, stale)
        jobs.update((job.id, job) for job in fresh)
        if progress:
            progress(list(jobs.values()))
        return awaited([job for job in fresh if not _is_over(job)])

    remaining = refresh(ids)
    if (remaining or _has_reports(context)) and time.monotonic() < deadline:
        followers = {name for name, source in context.sources.items() if source.follows}
        with WorkerPool(
            context,
            "command",
            cluster_names=_workable(context, remaining),
            source_names=followers & {job.source for job in remaining},
        ) as pool:
            outage = DatabaseOutage(_LONGEST_OUTAGE_SECONDS)
            while remaining and time.monotonic() < deadline:
                began = time.monotonic()
                with outage.tolerating_errors():
                    pool.tick()
                    began = time.monotonic()
                    remaining = refresh([job.id for job in remaining])
                # With very many jobs, looking at them must not crowd out the work.
                time.sleep(
                    min(max(_TICK_SECONDS, 3 * (time.monotonic() - began)), 10) if remaining else 0
                )
            _see_the_reports_out(pool, min(deadline, time.monotonic() + _REPORTS_SECONDS))
    return [jobs[id_] for id_ in ids]


def _has_reports(context: Context) -> bool:
    if not context.reporters:
        return False
    with context.database.read() as connection:
        unattended = reports.backlogs(connection).keys() - leases.holders(connection).keys()
    return any(leases.for_reporter(name) in unattended for name in context.reporters)


def _see_the_reports_out(pool: WorkerPool, deadline: float) -> None:
    """Those that cannot be delivered soon are left for the next daemon or command."""
    with suppress(DatabaseError):  # The jobs' ends are known, and that is what was waited for.
        while time.monotonic() < deadline:
            pool.tick()
            if pool.has_reported:
                return
            time.sleep(_TICK_SECONDS)


def _workable(context: Context, jobs: Sequence[Job]) -> set[str]:
    """Their clusters; and if they may have to wait for other jobs, those jobs' too."""
    names = {job.cluster for job in jobs}
    with context.database.read() as connection:
        holders = leases.holders(connection)
        others = queries.live_counts(connection) if any(job.stage for job in jobs) else {}
    for name in names - context.clusters.keys():
        if leases.for_cluster(name) not in holders:
            raise InputError(
                f"the cluster {name!r} is not in the settings, and no daemon is running for it; "
                "give its settings with --config"
            )
    return {*names, *others} & context.clusters.keys()
