"""This module runs ended jobs again, with their scripts as they are on disk now.

It polls and commits as a replay does, so a job never runs beside an attempt that is still live.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tracker.context import Context
from tracker.core.errors import InputError
from tracker.core.request import RerunRequest
from tracker.core.states import State
from tracker.core.validation import validate
from tracker.intake.catching_up.check import catch_up
from tracker.intake.revise import Reviser
from tracker.intake.sweep_templates import SweepTemplates, placeholders_in
from tracker.lifecycle import recovery
from tracker.lifecycle.machine import JobUpdate
from tracker.operations import replay, slurm_dependents
from tracker.operations.replay import Plan
from tracker.store import dependents, jobs, queries
from tracker.system.processes import user_name

Plans = dict[int, Plan]


@dataclass(slots=True)
class Rerun:
    """What a rerun has done, or with `dry_run` what it would do."""

    again: list[int] = field(default_factory=list)
    dependents: list[int] = field(default_factory=list)
    """These jobs were cancelled because of those, and now wait for them again."""
    finished: list[int] = field(default_factory=list)
    """These jobs were left alone, because they have finished."""
    problems: dict[int, str] = field(default_factory=dict)
    """This says why each of the other jobs that were asked for does not run again."""
    blocked: dict[int, int] = field(default_factory=dict)
    """These dependents stay cancelled, each because of another job that has not succeeded."""
    outdated: list[int] = field(default_factory=list)
    """These dependents have gone ahead after an earlier attempt, and do not run again."""
    left_behind: list[int] = field(default_factory=list)
    """These jobs wait in Slurm for an earlier attempt, and so do not start by themselves."""
    remarks: list[str] = field(default_factory=list)
    cautions: set[str] = field(default_factory=set)
    """These are those of the remarks that say where the result may be unexpected."""


def rerun(
    context: Context,
    ids: Sequence[int],
    options: Mapping[str, Any],
    *,
    finished: bool = False,
    dry_run: bool = False,
) -> Rerun:
    """Run the failed and cancelled jobs among these again, and with `finished` the others too.

    `options` are the fields of a `RerunRequest`, and may have placeholders for a job's parameters.
    If they or a script are invalid for any job, raise `InputError` and change nothing.
    """
    catch_up(context)
    requests = _requests(context, ids, options)
    plans, result = replay.poll(context, ids, even_finished=finished), Rerun()
    chosen, in_slurm = set(), slurm_dependents.of_jobs(context, plans.keys())
    for job_id, plan in plans.items():
        if plan.update.job.state is State.FINISHED and not finished:
            result.finished.append(job_id)
        elif problem := plan.problem or recovery.obstacle(plan.update.job, plan.listed):
            result.problems[job_id] = problem
        elif job_id in in_slurm and (obstacle := in_slurm[job_id].obstacle):
            result.problems[job_id] = f"its --dependency needs job {obstacle} to finish first"
        else:
            chosen.add(job_id)
    for job_id, dependency in in_slurm.items():
        flags = (*dependency.flags, *requests[job_id].scheduler_options)
        requests[job_id] = requests[job_id].model_copy(update={"scheduler_options": flags})
    failures = {id_ for id_ in chosen if plans[id_].update.job.state is not State.FINISHED}

    for_dependents = RerunRequest(same_script=bool(options.get("same_script")))
    # Admission may be cancelling a chain of dependents just now, so look again after a commit.
    while waiting := _with_dependents(context, chosen, plans, result):
        reviser = Reviser(context)
        _revise(context, reviser, [plans[id_] for id_ in waiting], requests, for_dependents)
        if not dry_run:
            reviser.keep_files()
            replay.commit(context, plans)
        _record(result, [plans[id_] for id_ in waiting], requests)
        if dry_run:
            break
        chosen, plans = set(), {}
    with context.database.read() as connection:
        ahead = dependents.gone_ahead(connection, result.again)
    result.outdated = sorted(ahead.difference(result.again))
    result.left_behind = slurm_dependents.left_behind(context, failures.intersection(result.again))
    return result


def _requests(
    context: Context, ids: Sequence[int], options: Mapping[str, Any]
) -> dict[int, RerunRequest]:
    """Return each job's request, in which its own parameters are filled in."""
    given = {name: value for name, value in options.items() if value is not None}
    templates_for = cache(lambda names: SweepTemplates(given, names, home=""))
    requests, distinct = {}, dict[str, RerunRequest]()

    def fill(parameters: Mapping[str, str]) -> dict[str, Any]:
        templates, row = templates_for(tuple(parameters)), list(parameters.values())
        env = {name: template.fill(row) for name, template in templates.env.items()}
        return {**given, **templates.resources(row), "env": env}

    with context.database.read() as connection:
        found = queries.get(connection, ids)
    for job in found:
        try:
            own = fill(job.parameters) if job.parameters else given
            if (key := repr(own)) not in distinct:
                distinct[key] = validate(RerunRequest, own, noun="option")
        except (InputError, ValueError) as error:
            where = f"job {job.id}: " if placeholders_in(given) else ""
            raise InputError(f"{where}{error}") from None
        requests[job.id] = distinct[key]
    return requests


def _with_dependents(context: Context, chosen: set[int], plans: Plans, result: Rerun) -> list[int]:
    """Return the jobs that can run again, in order: the chosen, and those cancelled for their sake.

    A job that needs another which stays failed or cancelled would only be cancelled again.
    """
    with context.database.read() as connection:
        roots = [*chosen, *result.again, *result.dependents]
        cancelled = dependents.cancelled_after(connection, roots) - result.problems.keys()
        candidates = sorted(chosen | cancelled)
        unmet = dependents.unmet_needs(connection, candidates)
        for job in jobs.get_many(connection, list(cancelled - plans.keys())):
            plans[job.id] = Plan(JobUpdate(job, context.now(), user_name()))
    able: dict[int, None] = {}
    for job_id in candidates:  # A job's id is higher than the ids of all that it depends on.
        obstacle = next((other for other in unmet[job_id] if other not in able), None)
        if obstacle is None:
            able[job_id] = None
        elif job_id in chosen:
            result.problems[job_id] = f"it needs job {obstacle} to succeed; run that again too"
        elif not (set(unmet[job_id]) <= result.problems.keys()):
            result.blocked[job_id] = obstacle
    return list(able)


def _revise(
    context: Context,
    reviser: Reviser,
    plans: Sequence[Plan],
    requests: Mapping[int, RerunRequest],
    for_dependents: RerunRequest,
) -> None:
    """Plan the next attempt of each job. One that has no request is a dependent."""
    with context.database.read() as connection:
        specs = jobs.get_specs(connection, [plan.update.job.id for plan in plans])
    reviser.fetch(specs.values())
    for plan in plans:
        job = plan.update.job
        wanted, is_dependent = requests.get(job.id, for_dependents), job.id not in requests
        try:
            plan.revision = reviser.revise(job, specs[job.id], wanted, is_dependent=is_dependent)
        except InputError as error:
            role = ", which depends on these" if is_dependent else ""
            raise InputError(f"job {job.id}{role}: {error}") from None
        recovery.rerun(plan.update, is_dependent=is_dependent, on_hold=plan.revision.on_hold)
        plan.actions.append("submit it again")


def _record(result: Rerun, plans: Iterable[Plan], requests: Mapping[int, RerunRequest]) -> None:
    remarks = dict.fromkeys(result.remarks)
    for plan in plans:
        job_id = plan.update.job.id
        if plan.problem or not plan.revision:
            result.problems[job_id] = str(plan.problem)
        else:
            (result.again if job_id in requests else result.dependents).append(job_id)
            remarks |= dict.fromkeys((*plan.revision.remarks, *plan.revision.cautions))
            result.cautions.update(plan.revision.cautions)
    result.remarks = list(remarks)
