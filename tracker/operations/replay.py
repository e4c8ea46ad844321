"""This module replays jobs: it polls them, applies what was missed and retries dead effects.

A replay needs no lease. Like any poll, it writes only to jobs that have not changed since it read
them, so it is safe to run beside a daemon, and safe to repeat.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.job import JobSnapshot
from tracker.core.public import Replayed
from tracker.core.records import SchedulerRecord
from tracker.core.request import ResourceOverrides
from tracker.core.states import State
from tracker.engine.poll import Poll
from tracker.engine.realm_queue import Match
from tracker.intake.catching_up.check import catch_up
from tracker.intake.revise import Reviser, Revision
from tracker.lifecycle import recovery
from tracker.lifecycle.machine import JobUpdate
from tracker.logs import kept_outputs
from tracker.store import components, jobs, outbox, poll_targets, provenance, reports, specs, stuck
from tracker.store.faults import Errors
from tracker.store.outbox import Waiting
from tracker.system.processes import user_name


@dataclass(slots=True)
class Plan:
    """A plan holds what a replay or a rerun will do for one job, before that is committed."""

    update: JobUpdate
    actions: list[str] = field(default_factory=list)
    listed: SchedulerRecord | None = None
    """The job's record in the queue, if it has one."""
    dead: Sequence[Waiting] = ()
    waiting: bool = False
    """True if the job has an unconfirmed wish, whose effect is to be sent again at once."""
    revision: Revision | None = None
    """What the job is to run with, if it is submitted again."""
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
    with context.database.read() as connection:
        dead = stuck.dead_effects(connection)
        dead_reports = reports.dead(connection)
    plans = poll(context, ids)
    answered = {job_id: plan for job_id, plan in plans.items() if not plan.problem}
    if resubmit is not None:
        _plan_resubmissions(context, [answered[i] for i in answered.keys() - bystanders], resubmit)
    for job_id, plan in answered.items():
        _plan_effects(plan, dead.get(job_id, ()))
    if not dry_run:
        commit(context, plans)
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
    return [_result(plans[job_id]) for job_id in ids]


def poll(context: Context, ids: Sequence[int], *, even_finished: bool = False) -> dict[int, Plan]:
    """Ask the schedulers about the jobs, and return a plan for each by id. Nothing is written.

    A plan has the transitions that were missed, or a problem if the scheduler gave no answer.
    """
    by_cluster = defaultdict(list)
    with context.database.read() as connection:
        for job in jobs.get_many(connection, list(set(ids))):
            by_cluster[job.cluster].append(job)
    plans: dict[int, Plan] = {}
    for cluster, tracked in by_cluster.items():
        plans |= _poll_cluster(context, cluster, tracked, even_finished)
    return plans


def commit(context: Context, plans: Mapping[int, Plan]) -> None:
    """Write the plans, and clear the actions of any job that has changed since it was read."""

    def write_related(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
        committed = [plans[update.job.id] for update in updates]
        outbox.supersede(connection, [effect.id for plan in committed for effect in plan.dead])
        revised = [(plan.update, plan.revision) for plan in committed if plan.revision]
        provenance.add(connection, (revision.provenance for _, revision in revised))
        specs.replace(connection, [_change_of(update, revision) for update, revision in revised])

    kept_outputs.keep(context, [plan.update.job for plan in plans.values() if plan.revision])
    # In order of id, each job is written after the jobs that it depends on.
    updates = [plans[job_id].update for job_id in sorted(plans)]
    written = {
        update.job.id
        for update in jobs.commit_if_unchanged(context.database, updates, write_related)
    }
    for update in updates:
        if update.changed and update.job.id not in written:  # Another process wrote it first.
            plan = plans[update.job.id]
            plan.actions.clear()
            if plan.revision:
                plan.revision, plan.problem = None, "it changed meanwhile; try again"

    waiting = [job_id for job_id, plan in plans.items() if plan.waiting]
    with context.database.write() as connection:
        outbox.hurry(connection, waiting, context.now())
        components.wake(
            connection, (plan.update.job.cluster for plan in plans.values() if plan.actions)
        )


def _poll_cluster(
    context: Context, name: str, tracked: Sequence[JobSnapshot], even_finished: bool
) -> dict[int, Plan]:
    def needs_query(job: JobSnapshot) -> bool:
        # Leave a submission in flight to the lease holder, which may still be making it.
        if job.latest is None or job.latest.native_id is None or job.state is State.PENDING:
            return False
        return not job.verdict and (even_finished or job.state is not State.FINISHED)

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
        entries = poll_targets.by_realm(map(poll_targets.PollTarget.of, queried.values()))
        asked = Poll(context, cluster, context.now(), entries, {}, health, user_name())
        updates = {update.job.id: update for batch in asked.updates() for update in batch}
        answered, listed, error = asked.answered, asked.matches(), "; ".join(asked.errors)
        skipped = asked.skipped

    plans = {}
    for job in tracked:
        update = updates.get(job.id) or JobUpdate(job, context.now(), user_name())
        record = listed[job.id].record if job.id in listed else None
        plan = plans[job.id] = Plan(update, listed=record)
        if job.id in skipped:
            _, plan.problem = skipped[job.id]
        elif job.id in queried and job.id not in answered:
            plan.problem = f"{name} could not be asked: {error}"
        elif update.history:
            plan.actions.append(f"apply {', '.join(change.event for change in update.history)}")
    return plans


def _plan_resubmissions(
    context: Context, plans: Sequence[Plan], overrides: ResourceOverrides
) -> None:
    """Plan another attempt of each job that has failed or been cancelled, if that is safe."""
    with context.database.read() as connection:
        stored = jobs.get_specs(connection, [plan.update.job.id for plan in plans])
    reviser = Reviser(context)
    reviser.fetch(stored.values())
    for plan in plans:
        job = plan.update.job
        if job.state in (State.PENDING, State.FINISHED):
            continue  # Such a job is not submitted again, and that is no error.
        plan.problem = recovery.obstacle(job, plan.listed)
        if plan.problem is None:
            plan.revision = reviser.as_stored(job, stored[job.id], overrides)
            recovery.resubmit(plan.update)
            plan.actions.append("submit it again")


def _plan_effects(plan: Plan, dead: Sequence[Waiting]) -> None:
    """Plan to revive the job's dead effects, and to do at once what it is waiting to do."""
    update, job, plan.dead = plan.update, plan.update.base, dead
    for effect in dead:
        if recovery.revive(update, effect.kind):
            plan.actions.append(f"revive its {effect.kind}")
    if not plan.actions and recovery.hurry(update):
        plan.actions.append("try its submission now")
    elif job.in_flight:
        plan.actions.append("look for its submission")
    elif job.wish and update.job.wish and job.state is not State.PENDING:
        plan.waiting = True
        plan.actions.append(f"send its {job.wish.action} again")


def _change_of(update: JobUpdate, revision: Revision) -> specs.Change:
    change = specs.Change.of(update.job, update.now, revision.spec)
    return change._replace(provenance_id=revision.provenance.id, lane=revision.lane)


def _result(plan: Plan) -> Replayed:
    return Replayed(
        id=plan.update.job.id,
        actions=tuple(plan.actions),
        problem=plan.problem,
        warning=" ".join(plan.revision.remarks) or None if plan.revision else None,
    )
