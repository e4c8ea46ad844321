"""Waiting for jobs. Where no daemon is at work on their clusters, the one who waits does it."""

import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from tracker.core.errors import InputError, WaitTimeoutError
from tracker.core.states import Action, State
from tracker.core.units import format_duration
from tracker.core.views import Job
from tracker.daemon.crew import Crew
from tracker.duties.ask import ask
from tracker.duties.context import Context
from tracker.store import clusters, leases, queries

_TICK_SECONDS = 0.1

Progress = Callable[[Sequence[Job]], None]


def wait(
    context: Context, ids: Sequence[int], timeout: timedelta | None, progress: Progress | None
) -> list[Job]:
    """Until they have all ended."""
    jobs = _attend(context, ids, lambda live: live, timeout, progress)
    if timeout is not None and (live := [job for job in jobs if not job.state.ended]):
        which = f"job {live[0].id} is still {live[0].state}"
        if len(live) > 1:
            which = f"{len(live)} jobs have not ended"
        raise WaitTimeoutError(f"gave up waiting after {format_duration(timeout)}; {which}")
    return jobs


def ask_and_confirm(
    context: Context, action: Action, ids: Sequence[int], timeout: timedelta
) -> list[Job]:
    """Until the scheduler has confirmed the wish, or plainly will not soon. It stays stored."""
    asked_at = context.now()
    ask(context, action, ids)

    def unconfirmed(live: Sequence[Job]) -> Sequence[Job]:
        with context.database.read() as connection:
            health = clusters.health(connection)
        polled = {name: h for name, h in health.items() if h.polled_at and h.polled_at > asked_at}

        def is_stalled(job: Job) -> bool:
            if job.cluster not in polled:
                return False
            not_taken = job.state is State.PENDING and action is Action.HOLD
            return not_taken or polled[job.cluster].unreachable

        return [job for job in live if job.wish is action and not is_stalled(job)]

    return _attend(context, ids, unconfirmed, timeout, None)


def _attend(
    context: Context,
    ids: Sequence[int],
    awaited: Callable[[Sequence[Job]], Sequence[Job]],
    timeout: timedelta | None,
    progress: Progress | None,
) -> list[Job]:
    """`awaited` picks, from the jobs that are live, those that are still waited for."""
    deadline = time.monotonic() + timeout.total_seconds() if timeout is not None else float("inf")
    jobs: dict[int, Job] = {}

    def refresh(stale: Sequence[int]) -> Sequence[Job]:
        with context.database.read() as connection:
            fresh = queries.get(connection, stale)
        jobs.update((job.id, job) for job in fresh)
        if progress:
            progress(list(jobs.values()))
        return awaited([job for job in fresh if not job.state.ended])

    remaining = refresh(ids)
    if remaining and time.monotonic() < deadline:
        with Crew(context, _workable(context, remaining), "command") as crew:
            while remaining and time.monotonic() < deadline:
                crew.tick()
                began = time.monotonic()
                remaining = refresh([job.id for job in remaining])
                # With very many jobs, looking at them must not crowd out the work.
                time.sleep(max(_TICK_SECONDS, 3 * (time.monotonic() - began)) if remaining else 0)
    return [jobs[id_] for id_ in ids]


def _workable(context: Context, jobs: Sequence[Job]) -> set[str]:
    names = {job.cluster for job in jobs}
    with context.database.read() as connection:
        holders = leases.holders(connection)
    for name in names - context.clusters.keys():
        if leases.for_cluster(name) not in holders:
            raise InputError(
                f"the cluster {name!r} is not in the settings, and no daemon is running for it; "
                "give its settings with --config"
            )
    return names & context.clusters.keys()
