"""Tracks ended jobs again when a poll finds them back in the queue, as after `scontrol requeue`."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from tracker.context import ClusterSession
from tracker.core import identity
from tracker.core.job import JobSnapshot
from tracker.core.records import CARRYING_ON, SchedulerRecord
from tracker.core.states import State
from tracker.engine.poll import Poll
from tracker.lifecycle import recovery
from tracker.lifecycle.machine import JobUpdate
from tracker.store import components, jobs, native_ids, notes
from tracker.store.notes import Note

Returned = Sequence[tuple[JobSnapshot, SchedulerRecord]]
"""These are ended jobs, each with its record in the queue."""


def reopen(session: ClusterSession, poll: Poll) -> None:
    """Reopen the failed and cancelled jobs that are back.

    A finished job stays finished, since others have relied on that. It gets a note instead.
    """

    def wake(connection: sa.Connection, _: object) -> None:
        components.wake(connection, [session.cluster.name])

    returned = find_returned(poll)
    jobs.commit_if_unchanged(session.lease, list(updates_for(poll, returned)), wake)
    untracked_runs = [
        Note(job.id, f"requeued after it had finished; {_restart_in(record)} is not tracked")
        for job, record in returned
        if job.state is State.FINISHED and recovery.was_requeued(job, record)
    ]
    notes.add(session.lease, untracked_runs, session.context.now())


def _restart_in(record: SchedulerRecord) -> str:
    return f"restart {record.restarts}" if record.restarts else "that run"


def find_returned(poll: Poll) -> Returned:
    """Return the ended jobs that the queue lists as live, or as requeued."""
    records = {
        (record.realm, record.native_id): record
        for record in poll.unmatched
        if record.restarts or record.phase in CARRYING_ON
    }
    if not records:
        return []
    with poll.context.database.read() as connection:
        ids = native_ids.ended_jobs(connection, poll.cluster.name, [id_ for _, id_ in records])
        ended = jobs.get_many(connection, ids)
    return [
        (job, record)
        for job in ended
        if (record := records.get((job.attempt.realm, str(job.attempt.native_id))))
        and identity.is_back(job, record)
    ]


def updates_for(poll: Poll, returned: Returned) -> Iterator[JobUpdate]:
    """Yield the update of each job that is to be reopened. Nothing is written."""
    for job, record in returned:
        update = JobUpdate(job, poll.context.now())
        recovery.revise(update, record, ())
        if update.changed:
            yield update
