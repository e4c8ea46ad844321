"""Waits for jobs. If no daemon works on their clusters, the waiting process does that work."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from tracker.context import Context
from tracker.core.errors import InputError, WaitTimeoutError
from tracker.core.public import Job, Progress
from tracker.core.states import Action, Reason, State
from tracker.core.units import format_duration
from tracker.daemon.database_outage import DatabaseOutage
from tracker.daemon.pool import WorkerPool
from tracker.daemon.waiter import Waiter
from tracker.operations.control import request_action
from tracker.status import explain
from tracker.store import components, leases, pending, queries, reports
from tracker.store.database import DatabaseError

_TICK_SECONDS = 0.1
_REPORTS_SECONDS = 15
_LONGEST_OUTAGE_SECONDS = 600

T = TypeVar("T")


class Patience:
    """Says how long a wait may last, and lets each of its steps ride out a database outage.

    `check` is called several times a second, even during an outage, and may raise to end the wait.
    """

    def __init__(self, timeout: timedelta | None, check: Callable[[], None] = lambda: None) -> None:
        self.timeout = timeout
        self.deadline = time.monotonic() + (
            math.inf if timeout is None else timeout.total_seconds()
        )
        self.check = check
        self.outage = DatabaseOutage(_LONGEST_OUTAGE_SECONDS)

    @property
    def has_run_out(self) -> bool:
        return time.monotonic() >= self.deadline

    def retry(self, step: Callable[[], T]) -> T:
        return self.outage.retry(step, self.deadline, self.check)


def wait(
    context: Context, ids: Sequence[int], patience: Patience, progress: Progress | None
) -> list[Job]:
    """Wait until all the jobs have ended and their cleanups are over, and return them.

    Raise `WaitTimeoutError` if the timeout passes first.
    """
    jobs, timeout = work_until_done(context, ids, list, patience, progress), patience.timeout
    if timeout is not None and (live := [job for job in jobs if not is_over(job)]):
        which = (
            f"job {live[0].id} is still {live[0].stage if live[0].state.ended else live[0].state}"
        )
        if len(live) > 1:
            which = f"{len(live)} jobs have not ended"
        raise WaitTimeoutError(f"gave up waiting after {format_duration(timeout)}; {which}")
    return jobs


def wait_submitted(
    context: Context, ids: Sequence[int], patience: Patience, progress: Progress
) -> list[Job]:
    """Wait until each job is through the handshake or has ended, and return the jobs.

    `progress` is given only those that are still waited for. Raise `WaitTimeoutError` if the
    timeout passes first.
    """

    def unsubmitted(jobs: Sequence[Job]) -> list[Job]:
        return [
            job
            for job in jobs
            if job.state is State.PENDING or (job.reason is Reason.HANDSHAKE and job.wish)
        ]

    jobs = work_until_done(
        context, ids, unsubmitted, patience, lambda jobs: progress(unsubmitted(jobs))
    )
    if (timeout := patience.timeout) is not None and (late := unsubmitted(jobs)):
        others = f", with {len(late) - 1} more" if late[1:] else ""
        raise WaitTimeoutError(
            f"gave up waiting after {format_duration(timeout)}; job {late[0].id} is still being "
            f"submitted{others}. {' '.join(explain.why(context, late[0].id))}"
        )
    return jobs


def ask_and_confirm(
    context: Context, action: Action, ids: Sequence[int], patience: Patience
) -> list[Job]:
    """Store a request to cancel, hold or release jobs, and wait for the scheduler to confirm it."""
    asked_at = context.now()
    request_action(context, action, ids)
    return confirm(context, ids, asked_at, patience)


def confirm(
    context: Context,
    ids: Sequence[int],
    since: datetime,
    patience: Patience,
    *,
    submit: bool = False,
) -> list[Job]:
    """Wait until the scheduler has carried out these jobs' wishes, or clearly will not do so soon.

    With `submit`, also wait until the pending jobs have been submitted.
    """
    jobs = _confirm(context, ids, since, patience, submit=submit)
    # To hold a task, a scheduler may have to hold its whole array, which must not be left so.
    whole = {name for name, cluster in context.clusters.items() if not cluster.holds_single_tasks}
    arrays = {job.array_id for job in jobs if job.array_id and job.cluster in whole}
    if not arrays or patience.has_run_out:
        return jobs
    with context.database.read() as connection:
        others = set(pending.in_handshake(connection, arrays)).difference(ids)
    if not others:
        return jobs
    return _confirm(context, [*ids, *others], since, patience, submit=False)[: len(ids)]


def _confirm(
    context: Context, ids: Sequence[int], since: datetime, patience: Patience, *, submit: bool
) -> list[Job]:
    asked: set[str] = set()
    submitted: set[int] = set()

    def unconfirmed(jobs: Sequence[Job]) -> Sequence[Job]:
        nonlocal since, submitted
        # A task that has been withdrawn from its array is submitted again before the next poll.
        if any(job.state is State.PENDING and job.id in submitted for job in jobs):
            since = context.now()
            asked.clear()
        submitted = {job.id for job in jobs if job.state is not State.PENDING}
        with context.database.read() as connection:
            health = components.health(connection)
        polled = {name: h for name, h in health.items() if h.polled_at and h.polled_at > since}

        def is_awaited(job: Job) -> bool:
            if job.state.ended:
                return True  # Its cleanup is not over yet.
            if job.cluster in polled and polled[job.cluster].unreachable:
                return False
            if job.state is State.PENDING and job.wish is not Action.CANCEL:
                return (submit or job.wish is not None) and job.cluster not in polled
            return job.wish is not None

        left = list(filter(is_awaited, jobs))
        # A job that stays pending gives its cluster no other cause for the poll that ends the wait.
        if clusters := {job.cluster for job in left if job.state is State.PENDING} - asked:
            with context.database.write() as connection:
                components.wake(connection, map(components.polls_of, clusters))
            asked.update(clusters)
        return left

    return work_until_done(context, ids, unconfirmed, patience, None)


def is_over(job: Job) -> bool:
    return job.state.ended and job.stage is None


def work_until_done(
    context: Context,
    ids: Sequence[int],
    awaited: Callable[[Sequence[Job]], Sequence[Job]],
    patience: Patience,
    progress: Progress | None,
    *,
    joining: Callable[[], Sequence[int]] = tuple,
) -> list[Job]:
    """Run the workers until no job is waited for any more, and return the jobs as they are then.

    `awaited` is given the jobs that are not over, and returns those that are still waited for.
    `joining` is called at each tick, and returns the ids of further jobs to wait for.
    """
    jobs: dict[int, Job] = {}
    joined: set[int] = set()

    def refresh(stale: Sequence[int]) -> Sequence[Job]:
        with context.database.read() as connection:
            fresh = queries.get(connection, stale)
        jobs.update((job.id, job) for job in fresh)
        if progress:
            progress(list(jobs.values()))
        return awaited([job for job in fresh if not is_over(job)])

    remaining = patience.retry(lambda: refresh(ids))
    if not patience.has_run_out and (remaining or _has_reports(context)):
        followers = {name for name, source in context.sources.items() if source.follows}
        clusters = patience.retry(lambda: _clusters_to_work_on(context, remaining))
        sources = followers & {job.source for job in remaining}
        with (
            WorkerPool(context, "command", cluster_names=clusters, source_names=sources) as pool,
            Waiter(context.database) as waiter,
        ):
            while remaining and not patience.has_run_out:
                patience.check()
                began = time.monotonic()
                with patience.outage.tolerating_errors():
                    pool.tick()
                    waiter.wait_for(remaining)
                    began = time.monotonic()
                    joined.update(joining())
                    remaining = refresh(sorted(joined.union(job.id for job in remaining)))
                    if joined:  # The pool takes up another cluster as soon as the set has it.
                        clusters |= _clusters_to_work_on(context, remaining)
                        joined.clear()
                # With very many jobs, reading them must not take most of the workers' time.
                pause = min(3 * (time.monotonic() - began), 10, patience.deadline - began)
                if remaining:
                    time.sleep(max(pause, 0))
                    pool.pause(_TICK_SECONDS - pause)
            _finish_reports(pool, min(patience.deadline, time.monotonic() + _REPORTS_SECONDS))
    return [jobs[id_] for id_ in ids]


def _has_reports(context: Context) -> bool:
    """Return whether reports wait for one of our reporters that no process is working on."""
    if not context.reporters:
        return False
    try:
        with context.database.read() as connection:
            unattended = reports.backlogs(connection).keys() - leases.holders(connection).keys()
    except DatabaseError:  # The jobs have ended, and their reports can wait for another process.
        return False
    return any(leases.for_reporter(name) in unattended for name in context.reporters)


def _finish_reports(pool: WorkerPool, deadline: float) -> None:
    """Deliver the reports that are due. Any that are left wait for the next daemon or command."""
    with suppress(DatabaseError):  # The wait has succeeded already, so an outage now is no error.
        while time.monotonic() < deadline:
            pool.tick()
            if pool.has_reported:
                return
            time.sleep(_TICK_SECONDS)


def _clusters_to_work_on(context: Context, jobs: Sequence[Job]) -> set[str]:
    """Return the clusters to work on for these jobs.

    If a job may have to wait for other jobs, that includes every cluster that has a live job.
    """
    names = {job.cluster for job in jobs}
    if not names:
        return set()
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
