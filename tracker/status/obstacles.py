"""This module tells a wait of the jobs that will not end until a person acts."""

from collections.abc import Iterator, Sequence

from tracker.context import Context
from tracker.core.public import Job
from tracker.core.states import Reason, State

_MAX_TOLD = 5


class ObstacleWatch:
    """An obstacle watch speaks once of each sweep's held jobs, and of those that cannot start."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._told: set[tuple[int, State]] = set()

    def news(self, jobs: Sequence[Job]) -> Iterator[str]:
        """Yield a warning for each obstacle that has not been named yet."""
        judged: set[tuple[str, str | None, State, Reason | None]] = set()
        for job in jobs:
            if job.wish or job.state not in (State.HELD, State.SUBMITTED):
                continue
            kind = (job.cluster, job.detail, job.state, job.reason)
            topic = (job.sweep_id, job.state)
            if kind not in judged and topic not in self._told and len(self._told) < _MAX_TOLD:
                judged.add(kind)
                if sentence := self._describe(job):
                    self._told.add(topic)
                    yield sentence

    def _describe(self, job: Job) -> str | None:
        cluster = self._context.clusters.get(job.cluster)
        said = f" ({job.detail})" if job.detail else ""
        if job.state is State.HELD and job.reason is Reason.SCHEDULER:
            return (
                f"job {job.id} is held by the scheduler{said}, so the wait lasts until someone "
                f"runs `tracker release {job.id}` or `tracker cancel {job.id}`"
            )
        if job.state is State.SUBMITTED and cluster and cluster.can_never_start(job.detail or ""):
            return (
                f"job {job.id} cannot start{said}, so the wait lasts until that changes, or "
                f"someone runs `tracker cancel {job.id}`"
            )
        return None
