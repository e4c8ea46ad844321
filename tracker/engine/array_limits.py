"""Keeps an array's `%N` limit when its held tasks are released, if the scheduler does not.

Held tasks do not count against the limit, so the scheduler may have any number of them. Those for
which there is no room are withdrawn in place of being released, and then wait their turn as pending
jobs. If the cancel of one does not get through, it is an orphan submission, and a poll cancels it.
"""

from collections.abc import Mapping

from tracker.context import ClusterSession
from tracker.core.records import SchedulerRecord
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.lifecycle import handshake
from tracker.store import jobs, pending
from tracker.store.outbox import Waiting


def withdraw_excess(
    session: ClusterSession, realm: str, releases: Mapping[Waiting, SchedulerRecord]
) -> dict[Waiting, SchedulerRecord]:
    """Withdraw the tasks that would exceed their array's limit, and return the other releases."""
    native_ids = {it.job_id: record.native_id for it, record in releases.items() if not it.tries}
    excess = _beyond_the_limits(session, native_ids)
    updates = jobs.update_locked(session.lease, excess, session.context.now(), handshake.await_turn)
    if withdrawn := [native_ids[update.job.id] for update in updates if update.changed]:
        session.cluster.act(Action.CANCEL, realm, withdrawn)
    left_out = set(excess)
    return {effect: record for effect, record in releases.items() if effect.job_id not in left_out}


def _beyond_the_limits(session: ClusterSession, native_ids: Mapping[int, str]) -> list[int]:
    cluster, excess = session.cluster, []
    with session.context.database.read() as connection:
        if not (by_array := pending.being_released(connection, sorted(native_ids))):
            return []
        specs = jobs.get_specs(connection, [ids[0] for ids in by_array.values()])
        active = pending.active(connection, cluster.name)
        active -= pending.held_tasks(connection, cluster.name)
    for array, ids in by_array.items():
        if not _is_limited_natively(session, specs[ids[0]], native_ids[ids[0]]):
            others = active[array] - len(ids)  # A task that wants its release counts as active.
            excess += ids[max((array.limit or 0) - others, 0) :]
    return excess


def _is_limited_natively(session: ClusterSession, spec: Spec, native_id: str) -> bool:
    """Return whether the scheduler limits the task's own submission.

    Such a task is not withdrawn, because the scheduler would start the jobs that wait for its end.
    """
    return session.cluster.limits_array(spec) and session.cluster.array_of(native_id) is not None
