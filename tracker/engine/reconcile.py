"""Polls a cluster, brings its jobs into line with what it says, and notes how that went."""

from collections.abc import Mapping

from tracker.context import Shift
from tracker.core.states import Outcome
from tracker.engine.poll import Match, Poll
from tracker.store import components, jobs
from tracker.store.components import Health
from tracker.system import log


def reconcile(shift: Shift, earlier: Mapping[int, Match] | None = None) -> Poll:
    """`earlier` is what the last poll matched, which saves this one most of its work."""
    poll = Poll.of_all(shift.context, shift.cluster)
    for steps in poll.steps(earlier):
        for step in jobs.commit(shift.lease, steps):
            job = step.job
            if job.attempt.outcome is Outcome.ABANDONED:
                log.info("abandon", job=job.id, cluster=job.cluster, attempt=job.attempt.number)
    if not (poll.errors and shift.stopping.is_set()):  # Then it was we who cut the query short.
        _record_health(shift, poll)
    return poll


def _record_health(shift: Shift, poll: Poll) -> None:
    name, before, error = shift.cluster.name, poll.before, "; ".join(poll.errors) or None
    health = Health(
        polled_at=poll.began,
        reached_at=poll.began if poll.reached else before.reached_at,
        good_since=None if error else poll.good_since,
        error=error,
        poll_seconds=(shift.context.now() - poll.began).total_seconds(),
    )
    with shift.lease.write() as connection:
        components.set_health(connection, name, health)
    if error and (error != before.error or not poll.reached):
        log.warning("poll_failed", cluster=name, error=error)
    elif before.error and not error:
        log.info("poll_recovered", cluster=name)
