"""Admits the jobs whose dependencies have ended and whose group has a free slot."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tracker.context import Context
from tracker.core.states import Action, Stage, State
from tracker.lifecycle import recovery
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate
from tracker.store import admission, components, dependents, jobs
from tracker.store.leases import Lease


class Plan(NamedTuple):
    """What one pass of admission will do."""

    admitted: Sequence[int]
    failed_dependencies: Mapping[int, str]
    """The jobs to cancel because a dependency did not succeed, each with the cause.

    That includes whole chains, in which each job comes after the one that it needs.
    """


def plan(context: Context) -> Plan:
    with context.database.read() as connection:
        failed_dependencies = admission.failed_dependencies(connection)
        needed_by = admission.needed_by(connection) if failed_dependencies else {}
        waiting = admission.waiting_for_slot(connection, context.clusters.keys(), context.now())
        taken = admission.slots_taken(connection)
    doomed = list(failed_dependencies)
    for needed in doomed:  # The list grows as the loop goes along each chain.
        for job in needed_by.get(needed, ()):
            if job not in failed_dependencies:
                failed_dependencies[job] = needed, State.CANCELLED
                doomed.append(job)
    return Plan(
        fill_slots(waiting, taken, context.max_active),
        {
            job: f"it needed job {other}, which ended as {end}"
            for job, (other, end) in failed_dependencies.items()
        },
    )


def admit(context: Context, lease: Lease) -> None:
    """Carry out the plan.

    Only the lease's holder fills slots, so the free ones stay free meanwhile.
    """
    planned = plan(context)
    if any(planned) and context.is_outdated():
        return

    def decide(update: JobUpdate) -> None:
        job = update.job
        if job.stage is Stage.DIRTY or (job.stage is Stage.WAITING and not job.wants(Action.HOLD)):
            update.fire(Event("admit"))

    _cancel_dependents(context, lease, planned.failed_dependencies)
    updates = jobs.update_locked(lease, planned.admitted, context.now(), decide)
    # The clusters are woken only after all the batches, so an array's tasks are submitted together.
    if ready := {update.job.cluster for update in updates if update.job.stage is Stage.ACTIVE}:
        with lease.write() as connection:
            components.wake(connection, ready)


def _cancel_dependents(context: Context, lease: Lease, causes: Mapping[int, str]) -> None:
    """Cancel the jobs whose dependency has failed, unless that has just been run again."""
    for batch in lease.batches(list(causes)):
        with lease.write() as connection:
            updates = jobs.begin_updates(connection, batch, context.now())
            by_id = {update.job.id: update for update in updates}
            doomed = set(dependents.unmet_needs(connection, batch))
            needed_by = admission.needed_by(connection, among=batch)
            for job_id in batch:
                if job_id in doomed and by_id[job_id].job.stage is Stage.WAITING:
                    recovery.cancel_dependent(by_id[job_id], causes[job_id])
                    doomed.update(needed_by.get(job_id, ()))
            jobs.write(connection, updates)
        jobs.log_transitions(updates)


def fill_slots(
    waiting: Iterable[tuple[int, str | None]],
    taken: Mapping[str | None, int],
    limit_of: Callable[[str], int | None],
) -> list[int]:
    """Return the ids of the jobs that get a slot.

    `waiting` has the id and the group of each job that waits for nothing else, in order of
    priority. `taken` counts the slots that are in use in each group.
    """
    in_use, admitted = Counter(taken), []
    for job_id, group in waiting:
        if group is not None:
            limit = limit_of(group)
            if limit is not None and in_use[group] >= limit:
                continue
            in_use[group] += 1
        admitted.append(job_id)
    return admitted
