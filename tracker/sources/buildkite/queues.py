"""This module decides which steps belong to the source's queue, and whether that is paused."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime, timedelta

from tracker.clients.buildkite import Rest, Step
from tracker.core.errors import ServiceError
from tracker.core.states import State
from tracker.sources.base import ActiveJob
from tracker.sources.buildkite import outcomes
from tracker.sources.buildkite.build_listing import BuildListing
from tracker.sources.buildkite.settings import BuildkiteSettings
from tracker.system import log

_UNCLUSTERED_DEFAULT = "default"
_DEFAULT_IS_KEPT_FOR = timedelta(minutes=5)


class OwnQueue:
    """This is the queue that the settings name.

    Its requests need the scope `read_clusters`, and are made only if the builds do not tell.
    """

    def __init__(self, site: BuildkiteSettings, rest: Rest, now: Callable[[], datetime]) -> None:
        self._site, self._rest, self._now = site, rest, now
        self._defaults: dict[str, tuple[datetime, str | None]] = {}

    def has(self, step: Step) -> bool:
        if self._site.cluster_id not in (None, step.cluster_id):
            return False
        return self.key_for(step) == self._site.queue

    def key_for(self, step: Step) -> str | None:
        """Return the key of a step's queue, or None if it has no tag and no known default."""
        if "queue" in step.tags:
            return step.tags["queue"]
        return self._default_of(step.cluster_id) if step.cluster_id else _UNCLUSTERED_DEFAULT

    def is_unknown_for(self, step: Step) -> bool:
        """Return whether the step may have been meant for this queue, but does not say so.

        That is so unless it names a queue, or its cluster has a default queue that is known.
        """
        if "queue" in step.tags or self._site.cluster_id not in (None, step.cluster_id):
            return False
        return self.key_for(step) is None if step.cluster_id else not self.has(step)

    def clusters_among(self, steps: Iterable[Step]) -> list[str]:
        """Return the ids of the Buildkite clusters in which these steps name this queue."""
        tagged = (step for step in steps if "queue" in step.tags and self.has(step))
        return sorted({step.cluster_id for step in tagged if step.cluster_id})

    def is_paused(self, listing: BuildListing, live: Sequence[ActiveJob], *, was: bool) -> bool:
        """Return whether Buildkite has paused the queue, as far as that matters to a live job.

        The listing leaves out a paused queue's steps, but also those of old builds. If Buildkite
        will not say which is the cause, the age of the jobs decides.
        """
        if not live or any(job.key in listing.listed for job, _ in live):
            return False
        pending = [active for active in live if active.job.state is State.PENDING]
        steps = ((job, listing.steps.get(str(job.key))) for job, _ in pending)
        withheld = [
            (job, step.cluster_id)
            for job, step in steps
            if step and step.cluster_id and step.state == outcomes.READY
        ]
        if not withheld:
            return was and any(map(listing.lacks, pending))
        answer = self._ask_whether_paused({cluster_id for _, cluster_id in withheld})
        since = self._now() - self._site.lookback
        return any(job.created_at > since for job, _ in withheld) if answer is None else answer

    def _ask_whether_paused(self, cluster_ids: Collection[str]) -> bool | None:
        if self._rest.requests_left < len(cluster_ids):
            return None
        try:
            queues = [self._rest.queue(id_, self._site.queue) for id_ in cluster_ids]
        except ServiceError:
            return None
        return any(queue and queue.dispatch_paused for queue in queues)

    def _default_of(self, cluster_id: str) -> str | None:
        now = self._now()
        asked_at, key = self._defaults.get(cluster_id, (None, None))
        is_fresh = asked_at and asked_at <= now < asked_at + _DEFAULT_IS_KEPT_FOR
        if not is_fresh and self._rest.requests_left >= 2:
            try:
                queue = self._rest.default_queue(cluster_id)
                key = queue.key if queue else None
            except ServiceError as error:
                log.warning("default_queue_unknown", cluster_id=cluster_id, error=error)
            self._defaults[cluster_id] = now, key
        return key
