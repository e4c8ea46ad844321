"""Holds and releases single tasks, on a scheduler that can do that only to a whole native array.

To hold a task, its whole array is held. The other waiting tasks then count as in the handshake's
hold again, so they ask for their release.

An array is released only if all its waiting tasks want that. If they disagree, the fewer are
withdrawn: they are cancelled in the scheduler, and submitted again by themselves. That is safe,
since nothing starts while the array is held. After a crash, a withdrawn task is an orphan
submission, and its array stays held until that is gone.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracker.context import ClusterSession
from tracker.core.job import JobSnapshot
from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Action, Reason, State
from tracker.engine.poll import Poll
from tracker.lifecycle import handshake
from tracker.store import jobs, outbox
from tracker.store.outbox import Waiting

_WAITING = (Phase.QUEUED, Phase.HELD)


def targets(
    session: ClusterSession, poll: Poll, action: Action, due: Mapping[Waiting, SchedulerRecord]
) -> dict[Waiting, str]:
    """Make the arrays of these effects ready for the action, and return the id to send for each.

    An effect is left out if it has to wait, or if its task has been withdrawn.
    """
    found, by_array = dict[Waiting, str](), defaultdict(list)
    with session.context.database.read() as connection:
        stored = jobs.get_many(connection, [effect.job_id for effect in due])
    adopted = {job.id for job in stored if job.policy.adopted}
    for effect, record in due.items():
        array = session.cluster.array_of(record.native_id)
        if array is None or effect.job_id in adopted:
            found[effect] = record.native_id
        else:
            by_array[array].append(effect)
    members = _waiting_tasks(session, poll)
    for native_id, effects in by_array.items():
        whole = _Array(session, members[native_id], due[effects[0]].realm)
        ready = effects
        if action is Action.HOLD:
            whole.prepare_hold()
        elif due[effects[0]].reason is Reason.USER:  # No release of ours lifts any other hold.
            ready = whole.prepare_release(effects)
        found |= dict.fromkeys(ready, native_id)
    return found


class _Members(NamedTuple):
    """The tasks of one native array that a poll has found waiting."""

    job_ids: list[int]
    orphans: list[str]
    """These native ids match no job."""


def _waiting_tasks(session: ClusterSession, poll: Poll) -> Mapping[str | None, _Members]:
    """Group the poll's waiting jobs by the native ids of their arrays."""
    found = defaultdict[str | None, _Members](lambda: _Members([], []))
    array_of = session.cluster.array_of
    for job_id, match in poll.matches().items():
        if match.record.phase in _WAITING:
            found[array_of(match.record.native_id)].job_ids.append(job_id)
    for record in poll.unmatched:
        if record.phase in _WAITING:
            found[array_of(record.native_id)].orphans.append(record.native_id)
    return found


class _Array:
    """Makes one native array ready for a hold or a release."""

    def __init__(self, session: ClusterSession, members: _Members, realm: str) -> None:
        self._session, self._realm = session, realm
        self._ids, self._orphans = members

    def prepare_hold(self) -> None:
        """Make sure that the tasks for which no hold is wanted will be released again."""
        now = self._session.context.now()
        jobs.update_locked(self._session.lease, self._ids, now, handshake.hold_with_array)

    def prepare_release(self, effects: Sequence[Waiting]) -> list[Waiting]:
        """Part the tasks that want a release from the others, and return the effects to send."""
        with self._session.context.database.read() as connection:
            tasks = jobs.get_many(connection, self._ids)
        unsettled = [it for it in tasks if it.state is not State.HELD or it.wants(Action.CANCEL)]
        if ahead := [*self._orphans, *(it.attempt.native_id or "a task" for it in unsettled)]:
            return self._postpone(effects, f"its array stays held until {ahead[0]} has left it")
        going = [task for task in tasks if task.wants(Action.RELEASE)]
        staying = [task for task in tasks if not task.wants(Action.RELEASE)]
        if len(going) < len(staying):
            self._withdraw(going)
            return []
        if problem := staying and self._withdraw(staying):
            return self._postpone(effects, f"its array stays held, since {problem}")
        return list(effects)

    def _withdraw(self, tasks: Sequence[JobSnapshot]) -> str | None:
        """Take these tasks out of the array, and say why if any is still in it."""
        session, ids = self._session, [task.id for task in tasks]
        updates = jobs.update_locked(session.lease, ids, session.context.now(), handshake.withdraw)
        native_ids = [str(update.job.attempt.native_id) for update in updates if update.changed]
        failures = session.cluster.act(Action.CANCEL, self._realm, native_ids)
        for native_id, failure in failures.items():
            return f"{native_id} could not be withdrawn: {failure.message}"
        return "a task has just been cancelled" if len(native_ids) < len(tasks) else None

    def _postpone(self, effects: Sequence[Waiting], why: str) -> list[Waiting]:
        with self._session.lease.write() as connection:
            outbox.note_errors(connection, {effect.id: why for effect in effects})
        return []
