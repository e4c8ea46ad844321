"""This module replays jobs: it polls them, applies what was missed and retries dead effects.

A replay needs no lease. Like any poll, it writes only to jobs that have not changed since it read
them, so it is safe to run beside a daemon, and safe to repeat.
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
from tracker.intake.catching_up.run import catch_up
from tracker.lifecycle import recovery
from tracker.lifecycle.machine import JobUpdate
from tracker.store import components, jobs, outbox, reports, stuck
from tracker.store.faults import Errors
from tracker.store.outbox import Waiting
from tracker.system.processes import user_name


@dataclass(slots=True)
class _Plan:
    """A plan holds what the replay will do for one job, before that is committed."""

    update: JobUpdate
    actions: list[str]
    dead: Sequence[Waiting] = ()
    waiting: bool = False
    """True if the job has an unconfirmed wish, whose effect is to be sent again at once."""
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
    """Replay the jobs, and return what was done for each, or with `dry_run` what would be done.

    If `resubmit` is given, failed and cancelled jobs are submitted again with those overrides. The
    `bystanders` never are, because they were selected for something other than their outcome, such
    as a dead effect.
    """
    catch_up(context)
    to_resubmit = set() if resubmit is None else set(ids) - set(bystanders)
    with context.database.read() as connection:
        tracked = jobs.get_many(connection, list(set(ids)))
        dead = stuck.dead_effects(connection)
        dead_reports = reports.dead(connection)
    by_cluster = defaultdict(list)
    for job in tracked:
        by_cluster[job.cluster].append(job)

    plans: dict[int, _Plan] = {}
    for cluster, cluster_jobs in by_cluster.items():
        plans |= _plan_cluster(context, cluster, cluster_jobs, dead, to_resubmit)
    if not dry_run:
        _commit(context, plans, resubmit)
    dead_reports = {
        job_id: given_up for job_id, given_up in dead_reports.items() if job_id in plans
    }
    for job_id, given_up in dead_reports.items():
        plans[job_id].actions += [
            f"dismiss its reports to {report.reporter} that later ones have overtaken"
            if report.is_overtaken
            else f"revive its reports to {report.reporter}"
            for report in given_up
        ]
    if dead_reports and not dry_run:
        with context.database.write() as connection:
            reports.revive(connection, list(dead_reports), context.now())
            targets = {report.target for given_up in dead_reports.values() for report in given_up}
            components.wake(connection, targets)
    return [Replayed(id=i, actions=tuple(plans[i].actions), problem=plans[i].problem) for i in ids]


def _plan_cluster(
    context: Context,
    name: str,
    tracked: Sequence[JobSnapshot],
    dead: Mapping[int, Sequence[Waiting]],
    to_resubmit: Collection[int],
) -> dict[int, _Plan]:
    """Poll one cluster about its jobs, and return a plan for each job by id. Nothing is written.

    The jobs in `to_resubmit` are to be submitted again, if that is safe.
    """

    def needs_query(job: JobSnapshot) -> bool:
        # Leave a submission in flight to the lease holder, which may still be making it.
        if job.latest is None or job.latest.native_id is None or job.state is State.PENDING:
            return False
        return not job.verdict and job.state is not State.FINISHED

    queried = {job.id: job for job in tracked if needs_query(job)}
    updates: dict[int, JobUpdate] = {}
    answered: Collection[int] = ()
    listed: Mapping[int, Match] = {}
    skipped: Errors = {}
    error = "it is not in the settings"
    if queried and name in context.clusters:
        with context.database.read() as connection:
            health = components.health_of(connection, name)
        cluster = context.clusters[name]
        entries = list(map(jobs.PollTarget.of, queried.values()))
        poll = Poll(context, cluster, context.now(), entries, {}, health, user_name())
        updates = {update.job.id: update for batch in poll.updates() for update in batch}
        answered, listed, error = poll.answered, poll.matched, "; ".join(poll.errors)
        skipped = poll.skipped

    plans = {}
    for job in tracked:
        update = updates.get(job.id) or JobUpdate(job, context.now(), user_name())
        plan = plans[job.id] = _Plan(update, [])
        if job.id in skipped:
            _, plan.problem = skipped[job.id]
            continue
        if job.id in queried and job.id not in answered:
            plan.problem = f"{name} could not be asked: {error}"
            continue
        if update.history:
            plan.actions.append(f"apply {', '.join(change.event for change in update.history)}")
        if job.id in to_resubmit:
            record = listed[job.id].record if job.id in listed else None
            plan.problem = recovery.obstacle(update.job, record)
            if plan.problem is None and update.job.state in (State.FAILED, State.CANCELLED):
                recovery.resubmit(update)
                plan.resubmitted = True
                plan.actions.append("submit it again")
        plan.dead = dead.get(job.id, ())
        for effect in plan.dead:
            if recovery.revive(update, effect.kind):
                plan.actions.append(f"revive its {effect.kind}")
        if not plan.actions and recovery.hurry(update):
            plan.actions.append("try its submission now")
        elif job.in_flight:
            plan.actions.append("look for its submission")
        elif job.wish and update.job.wish and job.state is not State.PENDING:
            plan.waiting = True
            plan.actions.append(f"send its {job.wish.action} again")
    return plans


def _commit(
    context: Context, plans: Mapping[int, _Plan], overrides: ResourceOverrides | None
) -> None:
    """Write the plans, and clear the actions of any job that has changed since it was read."""

    def write_related(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
        committed = [plans[update.job.id] for update in updates]
        outbox.supersede(connection, [effect.id for plan in committed for effect in plan.dead])
        to_resubmit = [plan.update.job.id for plan in committed if plan.resubmitted]
        for job_id, spec in jobs.get_specs(connection, to_resubmit).items():
            if overrides and (changed_spec := _apply_overrides(spec, overrides)) != spec:
                jobs.set_spec(connection, job_id, changed_spec)

    # In order of id, each job is written after the jobs that it depends on.
    updates = [plans[job_id].update for job_id in sorted(plans)]
    written = {
        update.job.id
        for update in jobs.commit_if_unchanged(context.database, updates, write_related)
    }
    for update in updates:
        if update.changed and update.job.id not in written:  # Another process wrote it first.
            plans[update.job.id].actions.clear()
            if plans[update.job.id].resubmitted:
                plans[update.job.id].problem = "it changed meanwhile; replay it again"

    waiting = [job_id for job_id, plan in plans.items() if plan.waiting]
    with context.database.write() as connection:
        outbox.hurry(connection, waiting, context.now())
        components.wake(
            connection, (plan.update.job.cluster for plan in plans.values() if plan.actions)
        )


def _apply_overrides(spec: Spec, overrides: ResourceOverrides) -> Spec:
    if overrides.memory is not None:
        spec = replace(spec, memory_mb=overrides.memory)
    if overrides.time is not None:
        spec = replace(spec, time_seconds=math.ceil(overrides.time.total_seconds()))
    return spec
