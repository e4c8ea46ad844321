"""Sends a cluster the releases, holds and cancels that wait in the outbox.

Native ids are reused, so an action is sent only for a job that the latest poll has matched, or
whose id the scheduler has only just given. It stays in the outbox until a later poll shows that it
worked, and is sent again meanwhile.

A wish is marked as sent before its command runs, since the tracker may die before the answer comes.
The mark is taken back if that try turns out to have had no effect.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from tracker.context import ClusterSession, Context
from tracker.core.backoff import Backoff
from tracker.core.records import CARRYING_ON, Phase, SchedulerRecord
from tracker.core.states import Action, Reason
from tracker.engine import array_limits, whole_arrays
from tracker.engine.poll import Poll
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.base import ActionFailure, QueryFailedError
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


class _Try(NamedTuple):
    """One try of an effect, which has been counted and is about to be made."""

    effect: Waiting
    was_sent: bool
    """True if an earlier try may have reached the scheduler."""


def send_actions(session: ClusterSession, poll: Poll) -> bool:
    """Send the actions that are due.

    Return whether any was sent for the first time, in which case a poll should soon confirm it.
    """
    first_time = False
    for (action, realm), due in sorted(
        sendable(session.context, session.cluster.name, poll).items()
    ):
        if session.stopping.is_set():
            break
        is_release = action is Action.RELEASE
        records = array_limits.withdraw_excess(session, realm, due) if is_release else due
        if action is Action.CANCEL or session.cluster.holds_single_tasks:
            native_ids = {effect: record.native_id for effect, record in records.items()}
        else:
            native_ids = whole_arrays.targets(session, poll, action, records)
        first_time |= any(not e.tries for e in _try_all(session, action, realm, native_ids))
    return first_time


def unsent_releases(session: ClusterSession) -> list[Waiting]:
    """Return the releases that have had no try, or only failed ones, oldest first."""
    with session.context.database.read() as connection:
        return outbox.unsent(connection, outbox.target_of(session.cluster.name), Action.RELEASE)


def release_just_submitted(
    session: ClusterSession, unsent: Sequence[Waiting], since: datetime
) -> set[int]:
    """End the handshake's hold of the jobs that were accepted since a time, and return their ids.

    Call this right after the submissions. Any job that is left out is released after a poll.
    """
    cluster, new = session.cluster, {effect.job_id: effect for effect in unsent}
    with session.context.database.read() as connection:
        found = jobs.get_many(connection, list(new))
    by_realm: dict[str, dict[Waiting, str]] = defaultdict(dict)
    for job in found:
        attempt = job.attempt
        is_ours = job.reason is Reason.HANDSHAKE and not job.policy.adopted
        if not is_ours or attempt.queued_at or attempt.doubt_since:
            continue
        is_new = attempt.submitted_at and attempt.submitted_at >= since and not new[job.id].tries
        if not (is_new and cluster.can_release_unseen(str(attempt.native_id))):
            break  # The later jobs wait for the poll too, so that they do not start first.
        by_realm[attempt.realm][new[job.id]] = str(attempt.native_id)
    return {
        effect.job_id
        for realm, native_ids in by_realm.items()
        for effect in _try_all(session, Action.RELEASE, realm, native_ids)
    }


def sendable(
    context: Context, cluster: str, poll: Poll
) -> dict[tuple[Action, str], dict[Waiting, SchedulerRecord]]:
    """Return the effects that can be sent now with their jobs' records, by action and realm.

    When the keys are sorted, cancels come first.
    """
    with context.database.read() as connection:
        due = outbox.due(connection, outbox.target_of(cluster), context.now())
    groups: dict[tuple[Action, str], dict[Waiting, SchedulerRecord]] = defaultdict(dict)
    matches = poll.matches({effect.job_id for effect in due})
    for effect in due:
        action, match = Action(effect.kind), matches.get(effect.job_id)
        if match and match.attempt == effect.attempt and match.record.phase in _APPLIES_IN[action]:
            groups[action, match.record.realm][effect] = match.record
    return groups


def _try_all(
    session: ClusterSession, action: Action, realm: str, native_ids: Mapping[Waiting, str]
) -> list[Waiting]:
    """Make one try of each of these effects that is still wanted, and return those."""
    batches = session.lease.batches(list(native_ids))
    tries = [try_ for batch in batches for try_ in _claim(session, action, batch)]
    _send(session, action, realm, {try_: native_ids[try_.effect] for try_ in tries})
    return [try_.effect for try_ in tries]


def _claim(session: ClusterSession, action: Action, effects: Sequence[Waiting]) -> list[_Try]:
    """Count a try of each effect that is still wanted before it is made, and return those tries."""
    now, by_job = session.context.now(), {effect.job_id: effect for effect in effects}
    with session.lease.write() as connection:
        updates = [
            s for s in jobs.begin_updates(connection, list(by_job), now) if s.job.wants(action)
        ]
        tries = [_Try(by_job[u.job.id], bool(u.job.wish and u.job.wish.sent)) for u in updates]
        for update in updates:
            _mark_sent(update, action, sent=True)
        jobs.write(connection, updates)
        if action is Action.RELEASE:  # No job may run before the journal has its native id.
            jobs.checkpoint(connection, updates)
        outbox.count_try(connection, {e.id: now + _BACKOFF.after(e.tries + 1) for e, _ in tries})
    return tries


def _send(session: ClusterSession, action: Action, realm: str, tries: Mapping[_Try, str]) -> None:
    """Run the action, and store what came of it. `tries` has the native id to send for each try."""
    if not tries:
        return
    failures = session.cluster.act(action, realm, list(dict.fromkeys(tries.values())))
    if action is Action.CANCEL:
        _unmark_refused_cancels(session, realm, {id_: it for it, id_ in tries.items()}, failures)
    if failures:
        errors = {
            it.effect.id: failures[id_].message for it, id_ in tries.items() if id_ in failures
        }
        with session.lease.write() as connection:
            outbox.note_errors(connection, errors)
        example = next(iter(errors.values()))
        log.warning(
            f"{action}_refused", cluster=session.cluster.name, jobs=len(errors), error=example
        )
    if action is not Action.CANCEL:
        _give_up_if_hopeless(session, action, tries, failures)


def _unmark_refused_cancels(
    session: ClusterSession,
    realm: str,
    tries: Mapping[str, _Try],
    failures: Mapping[str, ActionFailure],
) -> None:
    """Record which cancels have still not got through, so that they cannot explain a job's end.

    A refusal in unknown words, as from a site's own script, is believed if the queue bears it out.
    """
    unsent = {id_: failure for id_, failure in failures.items() if not tries[id_].was_sent}
    refused = {id_ for id_, failure in unsent.items() if failure.had_no_effect}
    if doubtful := {id_ for id_, failure in unsent.items() if failure.like_a_refusal}:
        refused |= doubtful & _carrying_on(session, realm)
    jobs.update_locked(
        session.lease,
        [tries[id_].effect.job_id for id_ in refused],
        session.context.now(),
        lambda update: _mark_sent(update, Action.CANCEL, sent=False),
    )


def _carrying_on(session: ClusterSession, realm: str) -> set[str]:
    """Return the native ids of the jobs that the queue shows to be carrying on."""
    try:
        queue = session.cluster.queue(realm)
    except QueryFailedError:
        return set()
    return {record.native_id for record in queue if record.phase in CARRYING_ON}


def _give_up_if_hopeless(
    session: ClusterSession,
    action: Action,
    tries: Mapping[_Try, str],
    failures: Mapping[str, ActionFailure],
) -> None:
    now = session.context.now()

    def is_hopeless(effect: Waiting, failure: ActionFailure | None) -> bool:
        has_expired = effect.tries >= _MIN_TRIES and now - effect.created_at > _LIFETIME
        return has_expired or (failure is not None and failure.final)

    def give_up(update: JobUpdate) -> None:
        if update.job.wants(action):
            update.fire(Event("give_up"))

    dead = [e.job_id for (e, _), id_ in tries.items() if is_hopeless(e, failures.get(id_))]
    jobs.update_locked(session.lease, dead, now, give_up)


def _mark_sent(update: JobUpdate, action: Action, *, sent: bool) -> None:
    if (wish := update.job.wish) and wish.action is action:
        update.job = update.job._replace(wish=wish._replace(sent=sent))
