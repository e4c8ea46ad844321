"""Sends a cluster the releases, holds and cancels that wait in the outbox.

Each is sent only for a job that the poll just before has matched, since ids are reused. It stays
waiting until a later poll shows that it worked, and is sent again meanwhile.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from tracker.context import Context, Shift
from tracker.core.backoff import Backoff
from tracker.core.records import Phase, Record
from tracker.core.states import Action
from tracker.engine.poll import Poll
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import Step
from tracker.schedulers.base import Refusal
from tracker.store import jobs, outbox
from tracker.store.outbox import Waiting
from tracker.system import log

_BACKOFF = Backoff(first=timedelta(seconds=2), longest=timedelta(minutes=5))
_LIFETIME = timedelta(days=1)
_FEWEST_TRIES = 10

_APPLIES_IN = {
    Action.CANCEL: {phase for phase in Phase if not phase.final},
    Action.HOLD: {Phase.QUEUED},
    Action.RELEASE: {Phase.HELD},
}


def deliver(shift: Shift, poll: Poll) -> bool:
    """Returns whether anything was sent for the first time, so that a poll should confirm it."""
    first_time = False
    for (action, realm), records in sorted(
        sendable(shift.context, shift.cluster.name, poll).items()
    ):
        if shift.stopping.is_set():
            break
        batches = shift.lease.batches(list(records))
        effects = [effect for batch in batches for effect in _claim(shift, action, batch)]
        _send(shift, action, realm, {records[effect].native_id: effect for effect in effects})
        first_time |= any(effect.tries == 0 for effect in effects)
    return first_time


def sendable(
    context: Context, cluster: str, poll: Poll
) -> dict[tuple[Action, str], dict[Waiting, Record]]:
    """By action and realm. Sorted, cancels come first."""
    with context.database.read() as connection:
        due = outbox.due(connection, outbox.target_of(cluster), context.now())
    groups: dict[tuple[Action, str], dict[Waiting, Record]] = defaultdict(dict)
    for effect in due:
        action, record = Action(effect.kind), poll.record_of(effect.job_id, effect.attempt)
        if record and record.phase in _APPLIES_IN[action]:
            groups[action, record.realm][effect] = record
    return groups


def _claim(shift: Shift, action: Action, effects: Sequence[Waiting]) -> list[Waiting]:
    """Notes the try before it is made, for those effects that nothing has superseded."""
    now, by_job = shift.context.now(), {effect.job_id: effect for effect in effects}
    with shift.lease.write() as connection:
        steps = [s for s in jobs.begin_steps(connection, list(by_job), now) if s.job.wants(action)]
        for step in steps:
            step.job = step.job._replace(wish=step.job.wish and step.job.wish._replace(sent=True))
        jobs.write(connection, steps)
        claimed = [by_job[step.job.id] for step in steps]
        outbox.count_try(connection, {e.id: now + _BACKOFF.after(e.tries + 1) for e in claimed})
    return claimed


def _send(shift: Shift, action: Action, realm: str, effects: Mapping[str, Waiting]) -> None:
    if not effects:
        return
    now = shift.context.now()
    refusals = shift.cluster.act(action, realm, list(effects))
    if refusals:
        errors = {effects[native_id].id: refusal.message for native_id, refusal in refusals.items()}
        with shift.lease.write() as connection:
            outbox.note_errors(connection, errors)
        example = next(iter(errors.values()))
        log.warning(
            f"{action}_refused", cluster=shift.cluster.name, jobs=len(errors), error=example
        )

    def is_hopeless(effect: Waiting, refusal: Refusal | None) -> bool:
        worn_out = effect.tries >= _FEWEST_TRIES and now - effect.created_at > _LIFETIME
        return worn_out or (refusal is not None and refusal.final)

    def give_up(step: Step) -> None:
        if step.job.wants(action):
            step.fire(Event("give_up"))

    if action is not Action.CANCEL:
        dead = [e.job_id for id_, e in effects.items() if is_hopeless(e, refusals.get(id_))]
        jobs.update(shift.lease, dead, now, give_up)
