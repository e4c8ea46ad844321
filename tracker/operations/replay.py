"""Gets jobs going again: asks the scheduler, applies what was missed, and revives dead effects.

It needs no lease. Like any poll it writes only to jobs that have not changed since it read them, so
it is safe beside a daemon, and safe to repeat.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.public import Replayed
from tracker.core.request import ResourceOverrides
from tracker.core.spec import Spec
from tracker.core.states import State
from tracker.engine.poll import Match, Poll
from tracker.lifecycle import recovery
from tracker.lifecycle.machine import JobUpdate
from tracker.store import components, jobs, outbox, reports, stuck
from tracker.store.outbox import Waiting
from tracker.system.processes import user_name


@dataclass(slots=True)
class _Case:
    update: JobUpdate
    actions: list[str]
    dead: Sequence[Waiting] = ()
    waiting: bool = False
    resubmitted: bool = False
    problem: str | None = None


def replay(
    context: Context,
    ids: Sequence[int],
    *,
    resubmit: ResourceOverrides | None,
    dry_run: bool,
    bystanders: Collection[int] = (),
) -> list[Replayed]:
    """`bystanders` are not resubmitted: they are here for something other than their outcome."""
    again = set() if resubmit is None else set(ids) - set(bystanders)
    with context.database.read() as connection:
        tracked = jobs.get_many(connection, list(set(ids)))
        dead = stuck.dead_effects(connection)
        untold = reports.dead(connection)
    by_cluster = defaultdict(list)
    for job in tracked:
        by_cluster[job.cluster].append(job)

    cases: dict[int, _Case] = {}
    for cluster, its_jobs in by_cluster.items():
        cases |= _examine(context, cluster, its_jobs, dead, again)
    if not dry_run:
        _commit(context, cases, resubmit)
    untold = {job_id: targets for job_id, targets in untold.items() if job_id in cases}
    for job_id, targets in untold.items():
        cases[job_id].actions += [f"revive its reports to {t.partition(':')[2]}" for t in targets]
    if untold and not dry_run:
        with context.database.write() as connection:
            reports.revive(connection, list(untold), context.now())
            components.wake(connection, (target for its in untold.values() for target in its))
    return [Replayed(id=i, actions=tuple(cases[i].actions), problem=cases[i].problem) for i in ids]


def _examine(
    context: Context,
    name: str,
    tracked: Sequence[JobSnapshot],
    dead: Mapping[int, Sequence[Waiting]],
    again: Collection[int],
) -> dict[int, _Case]:
    """`again` has the jobs that are to be resubmitted, if they can be."""

    def is_worth_asking(job: JobSnapshot) -> bool:
        # A submission in flight is for the lease's holder to settle: it may be under way.
        if job.latest is None or job.latest.native_id is None or job.state is State.PENDING:
            return False
        if job.verdict:
            return False
        return job.id in again if job.state is State.CANCELLED else job.state is not State.FINISHED

    asked = {job.id: job for job in tracked if is_worth_asking(job)}
    updates: dict[int, JobUpdate] = {}
    answered: Collection[int] = ()
    listed: Mapping[int, Match] = {}
    error = "it is not in the settings"
    if asked and name in context.clusters:
        with context.database.read() as connection:
            health = components.health_of(connection, name)
        cluster = context.clusters[name]
        entries = list(map(jobs.PollTarget.of, asked.values()))
        poll = Poll(context, cluster, context.now(), entries, {}, health, user_name())
        updates = {update.job.id: update for batch in poll.updates() for update in batch}
        answered, listed, error = poll.answered, poll.matched, "; ".join(poll.errors)

    cases = {}
    for job in tracked:
        update = updates.get(job.id) or JobUpdate(job, context.now(), user_name())
        case = cases[job.id] = _Case(update, [])
        if job.id in asked and job.id not in answered:
            case.problem = f"{name} could not be asked: {error or 'its exit files cannot be read'}"
            continue
        if update.history:
            case.actions.append(f"apply {', '.join(change.event for change in update.history)}")
        if job.id in again:
            record = listed[job.id].record if job.id in listed else None
            case.problem = recovery.obstacle(update.job, record)
            if case.problem is None and update.job.state in (State.FAILED, State.CANCELLED):
                recovery.resubmit(update)
                case.resubmitted = True
                case.actions.append("submit it again")
        case.dead = dead.get(job.id, ())
        for effect in case.dead:
            if recovery.revive(update, effect.kind):
                case.actions.append(f"revive its {effect.kind}")
        if not case.actions and recovery.hurry(update):
            case.actions.append("try its submission now")
        elif job.in_flight:
            case.actions.append("look for its submission")
        elif job.wish and update.job.wish and job.state is not State.PENDING:
            case.waiting = True
            case.actions.append(f"send its {job.wish.action} again")
    return cases


def _commit(
    context: Context, cases: Mapping[int, _Case], increase: ResourceOverrides | None
) -> None:
    def alongside(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
        its = [cases[update.job.id] for update in updates]
        outbox.supersede(connection, [effect.id for case in its for effect in case.dead])
        again = [case.update.job.id for case in its if case.resubmitted]
        for job_id, spec in jobs.get_specs(connection, again).items():
            if increase and (bigger := _increased(spec, increase)) != spec:
                jobs.set_spec(connection, job_id, bigger)

    updates = [cases[job_id].update for job_id in sorted(cases)]  # Each after those that it needs.
    written = {
        update.job.id for update in jobs.commit_if_unchanged(context.database, updates, alongside)
    }
    for update in updates:
        if update.changed and update.job.id not in written:  # Someone else got there first.
            cases[update.job.id].actions.clear()
            if cases[update.job.id].resubmitted:
                cases[update.job.id].problem = "it changed meanwhile; replay it again"

    waiting = [job_id for job_id, case in cases.items() if case.waiting]
    with context.database.write() as connection:
        outbox.hurry(connection, waiting, context.now())
        components.wake(connection, (c.update.job.cluster for c in cases.values() if c.actions))


def _increased(spec: Spec, increase: ResourceOverrides) -> Spec:
    if increase.memory is not None:
        spec = replace(spec, memory_mb=increase.memory)
    if increase.time is not None:
        spec = replace(spec, time_seconds=math.ceil(increase.time.total_seconds()))
    return spec
