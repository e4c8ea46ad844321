"""Stores a person's cancel, hold or release. It needs no lease; whoever has one carries it out."""

from collections.abc import Sequence

from tracker.context import Context
from tracker.core.states import Action
from tracker.lifecycle import control
from tracker.store import components, jobs
from tracker.system.processes import user_name


def ask(context: Context, action: Action, ids: Sequence[int]) -> None:
    for batch in context.database.batches(sorted(set(ids))):
        with context.database.write() as connection:
            steps = jobs.begin_steps(connection, batch, context.now())
            for step in steps:
                if event := control.event_for(step.job, action, user_name()):
                    step.fire(event)
            jobs.write(connection, steps)
            components.nudge(connection, (step.job.cluster for step in steps if step.changed))
        jobs.announce(steps)
