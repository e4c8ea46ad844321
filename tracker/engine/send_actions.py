"""Sends a cluster the releases, holds and cancels that wait in the outbox.

Native ids are reused, so an action is sent only for a job that the latest poll has matched. It
stays in the outbox until a later poll shows that it worked, and is sent again meanwhile.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from tracker.context import ClusterSession, Context
from tracker.core.backoff import Backoff
from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Action
from tracker.engine.poll import Poll
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.base import ActionFailure
from tracker.store import jobs, outbox
from tracker.store.outbox import Waiting
from tracker.system import log

_BACKOFF = Backoff(first=timedelta(seconds=2), longest=timedelta(minutes=5))
_LIFETIME = timedelta(days=1)
"""A hold or a release is given up once it is this old and has had `_MIN_TRIES` tries."""
_MIN_TRIES = 10

_APPLIES_IN = {
    Action.CANCEL: {phase for phase in Phase if not phase.final},
    Action.HOLD: {Phase.QUEUED},
    Action.RELEASE: {Phase.HELD},
}


def send_actions(session: ClusterSession, poll: Poll) -> bool:
    """Send the actions that are due.

    Return whether any was sent for the first time, in which case a poll should soon confirm it.
    """
    first_time = False
    for (action, realm), records in sorted(
        sendable(session.context, session.cluster.name, poll).items()
    ):
        if session.stopping.is_set():
            break
        batches = session.lease.batches(list(records))
        effects = [effect for batch in batches for effect in _claim(session, action, batch)]
        _send(session, action, realm, {records[effect].native_id: effect for effect in effects})
        first_time |= any(effect.tries == 0 for effect in effects)
    return first_time


def sendable(
    context: Context, cluster: str, poll: Poll
) -> dict[tuple[Action, str], dict[Waiting, SchedulerRecord]]:
    """Return the effects that can be sent now with their jobs' records, by action and realm.

    When the keys are sorted, cancels come first.
    """
    with context.database.read() as connection:
        due = outbox.due(connection, outbox.target_of(cluster), context.now())
    groups: dict[tuple[Action, str], dict[Waiting, SchedulerRecord]] = defaultdict(dict)
    for effect in due:
        action, record = Action(effect.kind), poll.record_of(effect.job_id, effect.attempt)
        if record and record.phase in _APPLIES_IN[action]:
            groups[action, record.realm][effect] = record
    return groups


def _claim(session: ClusterSession, action: Action, effects: Sequence[Waiting]) -> list[Waiting]:
    """Count a try of each effect before it is made, and return those that are still wanted."""
    now, by_job = session.context.now(), {effect.job_id: effect for effect in effects}
    with session.lease.write() as connection:
        updates = [
            s for s in jobs.begin_updates(connection, list(by_job), now) if s.job.wants(action)
        ]
        for update in updates:
            update.job = update.job._replace(
                wish=update.job.wish and update.job.wish._replace(sent=True)
            )
        jobs.write(connection, updates)
        claimed = [by_job[update.job.id] for update in updates]
        outbox.count_try(connection, {e.id: now + _BACKOFF.after(e.tries + 1) for e in claimed})
    return claimed


def _send(
    session: ClusterSession, action: Action, realm: str, effects: Mapping[str, Waiting]
) -> None:
    """Run the action, store its errors, and give up on the holds and releases that cannot work."""
    if not effects:
        return
    now = session.context.now()
    failures = session.cluster.act(action, realm, list(effects))
    if failures:
        errors = {effects[native_id].id: failure.message for native_id, failure in failures.items()}
        with session.lease.write() as connection:
            outbox.note_errors(connection, errors)
        example = next(iter(errors.values()))
        log.warning(
            f"{action}_refused", cluster=session.cluster.name, jobs=len(errors), error=example
        )

    def is_hopeless(effect: Waiting, failure: ActionFailure | None) -> bool:
        has_expired = effect.tries >= _MIN_TRIES and now - effect.created_at > _LIFETIME
        return has_expired or (failure is not None and failure.final)

    def give_up(update: JobUpdate) -> None:
        if update.job.wants(action):
            update.fire(Event("give_up"))

    if action is not Action.CANCEL:
        dead = [e.job_id for id_, e in effects.items() if is_hopeless(e, failures.get(id_))]
        jobs.update_locked(session.lease, dead, now, give_up)
