"""The rule that matches a pool's runners to its waiting CI jobs. It is pure."""

from collections.abc import Sequence
from typing import NamedTuple

from tracker.core.states import Reason, State
from tracker.sources.runners.files import Order
from tracker.sources.runners.runner import Runner
from tracker.sources.runners.service import CiJob


class Balance(NamedTuple):
    needed: Sequence[Runner]
    surplus: Sequence[Runner]
    unserved: Sequence[CiJob]
    """Each of these CI jobs calls for one more runner."""


def balance(waiting: Sequence[CiJob], unclaimed: Sequence[Runner]) -> Balance:
    """Keep one runner for each waiting CI job, whichever job it was started for.

    The runners that are nearest to taking a job are kept, so none loses a good place in the queue.
    A registered runner may have taken a job that its node has not reported yet, and may thus be of
    no use to the jobs that still wait. For each such runner, one more is left alone for now.
    """
    ranked = sorted(unclaimed, key=lambda runner: (_distance(runner), runner.job.id))
    spoken_for = {runner.started_for for runner in unclaimed}
    without_own = [job for job in waiting if job.ref not in spoken_for]
    missing = max(len(waiting) - len(ranked), 0)
    registered = sum(runner.notes.order == Order.GO and not runner.has_exited for runner in ranked)
    surplus = ranked[len(waiting) + registered :] if waiting else ranked
    return Balance(ranked[: len(waiting)], surplus, without_own[:missing])


def _distance(runner: Runner) -> int:
    """Say how far a runner is from taking a CI job.

    One that has exited without a job comes last. It counts until it has been judged, so that its
    successor is not submitted before a stoppage could forbid that.
    """
    job = runner.job
    stages = (
        runner.has_worked,
        runner.notes.order == Order.GO,
        runner.notes.is_ready,
        runner.has_started,
        job.state is State.SUBMITTED or job.reason is Reason.HANDSHAKE,
        job.state is State.PENDING,
        True,
    )
    return len(stages) if runner.has_exited and not runner.has_worked else stages.index(True)
