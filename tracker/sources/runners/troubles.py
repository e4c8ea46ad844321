"""This module puts in words what a poll has found wrong, for CI jobs' authors and for the site."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain

from tracker.core.states import State, Trouble
from tracker.schedulers.registry import Cluster
from tracker.sources.runners.plan import Plan
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import Listing, Pool

_MAX_SHOWN = 3
_PATIENCE = timedelta(minutes=5)
"""Some other runner may take a CI job that ours cannot, so it is stuck only after this long."""


def of_pools(
    plan: Plan, listing: Listing, runners: Sequence[Runner], cluster: Cluster, *, is_installed: bool
) -> dict[Pool, str]:
    """Say why waiting will not get a pool's CI jobs a runner, for each pool of which that holds."""
    problems = dict.fromkeys(() if is_installed else plan.waiting, "no usable runner is installed")
    for runner in runners:
        job = runner.job
        if job.state is State.SUBMITTED and cluster.can_never_start(job.detail or ""):
            problems[runner.pool] = f"{cluster.name} cannot start the job: {job.detail}"
    problems |= {pool: it.why for pool, it in plan.records.items() if it.is_stopped}
    blocked = (pool for pool in plan.waiting if pool.profile in listing.blocked)
    return problems | {pool: listing.blocked[pool.profile] for pool in blocked}


def of_source(
    plan: Plan, listing: Listing, mistakes: Sequence[str], now: datetime
) -> tuple[Trouble, str | None]:
    """Return the kind of the source's worst trouble, and the words for all of them, if any."""
    blocked = (f"the profile {p} gets no runners: {why}" for p, why in listing.blocked.items())
    of_settings = (*mistakes, *listing.refused.values(), *blocked, *listing.mistakes)
    found = [
        *((Trouble.MISCONFIGURED, words) for words in of_settings),
        *((Trouble.STOPPED, words) for words in _stoppages(plan, now)),
        *((Trouble.UNREACHABLE, words) for words in listing.errors),
        *((Trouble.MISCONFIGURED, words) for words in _obstacles(plan, now)),
    ]
    if not found:
        return Trouble.UNREACHABLE, None
    more = [f"and {len(found) - _MAX_SHOWN} more"] if found[_MAX_SHOWN:] else []
    return found[0][0], "; ".join([*(words for _, words in found[:_MAX_SHOWN]), *more])


def _stoppages(plan: Plan, now: datetime) -> Iterator[str]:
    """Describe each stoppage, unless it is due for a trial and no CI job waits."""
    for pool, record in plan.records.items():
        if record.is_stopped and (pool in plan.waiting or not record.allows_trial(now)):
            where = f" in {pool.scope}" if pool.scope else ""
            yield (
                f"the profile {pool.profile} gets no more runners{where}, "
                f"since {record.why} (job {record.job_id})"
            )


def _obstacles(plan: Plan, now: datetime) -> Iterator[str]:
    for job in chain.from_iterable(plan.waiting.values()):
        if job.obstacle and now - job.queued_at >= _PATIENCE:
            yield f"the CI job {job.ref.id} of {job.ref.repository} waits, since {job.obstacle}"
