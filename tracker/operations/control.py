"""This module stores a person's cancel, hold or release.

Storing the wish needs no lease. The process that holds the cluster's lease carries it out.
"""

from collections.abc import Sequence

from tracker.context import Context
from tracker.core.states import Action
from tracker.intake.catching_up.check import catch_up
from tracker.lifecycle import control
from tracker.store import components, jobs
from tracker.system.processes import user_name


def request_action(context: Context, action: Action, ids: Sequence[int]) -> None:
    """Record the action on each job to which it applies, and wake the workers of their clusters."""
    catch_up(context)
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
