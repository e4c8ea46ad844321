"""Stores a person's cancel, hold or release. It needs no lease; whoever has one carries it out."""

from collections.abc import Sequence

from tracker.context import Context
from tracker.core.states import Action
from tracker.lifecycle import control
from tracker.store import components, jobs
from tracker.system.processes import user_name


def request_action(context: Context, action: Action, ids: Sequence[int]) -> None:
    for batch in context.database.batches(sorted(set(ids))):
        with context.database.write() as connection:
            updates = jobs.begin_updates(connection, batch, context.now())
            for update in updates:
                if event := control.event_for(update.job, action, user_name()):
                    update.fire(event)
            jobs.write(connection, updates)
            components.wake(
                connection, (update.job.cluster for update in updates if update.changed)
            )
        jobs.log_transitions(updates)
