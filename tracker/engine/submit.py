"""Hands pending jobs to their scheduler, a batch at a time. `core.handshake` has the rules."""

import os
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tracker.context import ClusterSession, Context
from tracker.core.arrays import Array, of_task, whole_of
from tracker.core.job import JobSnapshot
from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.core.spec import Spec
from tracker.core.states import Stage, State
from tracker.jobfiles import environments, wrapper
from tracker.jobfiles.scripts import Script
from tracker.lifecycle import handshake
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.base import Submission
from tracker.schedulers.registry import Cluster
from tracker.store import jobs, pending
from tracker.store.pending import ArrayLimit
from tracker.system import log
from tracker.system.files import describe

BATCH = 50
_BATCH_SECONDS = 1
"""After this long a batch is cut short, so that cancels and releases get their turn."""


class PlannedSubmission(NamedTuple):
    """One submission: a job, or those tasks of a native array that are ready."""

    ids: Sequence[int]
    spec: Spec
    lane: str
    limit: int | None = None
    """How many of the tasks the scheduler is to run at once."""


def plan(context: Context, cluster: Cluster, most: int) -> list[PlannedSubmission]:
    """Oldest first, from at most so many rows."""
    now, native = context.now(), cluster.variables.task is not None
    with context.database.read() as connection:
        oldest, most_active = (
            pending.ready(connection, cluster.name, now, most),
            cluster.settings.max_active,
        )
        active: Counter[ArrayLimit] = Counter()
        room = None
        if oldest and (most_active or any(job.array_limit for job in oldest)):  # Counting is slow.
            active = pending.active(connection, cluster.name)
            room = most_active - active.total() if most_active else None
            active -= pending.held_tasks(connection, cluster.name)
        full = {a.array_id for a, n in active.items() if a.array_id and a.limit and n >= a.limit}

        bundles: list[PlannedSubmission] = []
        for job in pending.ready(connection, cluster.name, now, most, full) if full else oldest:
            if job.array_id in full or (room is not None and room <= 0):
                continue
            share, ids, limit = ArrayLimit(job.array_id, job.array_limit), [job.id], None
            if job.array_id and native:
                ids = list(pending.ready_like(connection, cluster.name, now, job))
                # An array may be larger than a quota will ever allow, so each refusal halves it.
                ids = ids[: max(1, len(ids) >> job.deferrals)]
                if share.limit and active[share]:  # The scheduler would not count those others.
                    ids = ids[: share.limit - active[share]]
                limit = share.limit
            ids = ids[:room]
            bundles.append(PlannedSubmission(ids, Spec.from_json(job.spec), job.lane, limit))
            room = None if room is None else room - len(ids)
            active[share] += len(ids)
            if job.array_id and (native or (share.limit and active[share] >= share.limit)):
                full.add(job.array_id)
        return bundles


def submit_batch(session: ClusterSession) -> bool:
    """Returns whether more jobs may be ready."""
    context = session.context
    planned = plan(context, session.cluster, BATCH)
    in_flight = _begin_submissions(session, planned)
    answers = _submit_all(session, planned, in_flight)

    def land(update: JobUpdate) -> None:
        handshake.record_response(update, answers.get(update.job.id))

    jobs.update_locked(session.lease, list(in_flight), context.now(), land)
    return bool(in_flight) and bool(plan(context, session.cluster, 1))


def _submit_all(
    session: ClusterSession,
    planned: Sequence[PlannedSubmission],
    in_flight: Mapping[int, JobSnapshot],
) -> dict[int, SubmitResult]:
    """Returns the answers by job. Those that have none were not submitted."""
    answers: dict[int, SubmitResult] = {}
    refused_lanes, outage = set(), threading.Event()
    remaining, deadline = iter(planned), time.monotonic() + _BATCH_SECONDS

    def submit_the_rest() -> None:
        for submission_plan in remaining:
            is_late = answers and time.monotonic() > deadline
            if session.stopping.is_set() or outage.is_set() or is_late:
                return
            its_jobs = [in_flight[id_] for id_ in submission_plan.ids if id_ in in_flight]
            if not its_jobs or submission_plan.lane in refused_lanes:
                continue
            answer, first = _submit(session, submission_plan, its_jobs), its_jobs[0]
            answers.update({job.id: _for_task(session, answer, job) for job in its_jobs})
            if isinstance(answer, TryLater | Unclear):
                log.warning(
                    "submit_unsettled", job=first.id, cluster=first.cluster, error=answer.message
                )
                refused_lanes.add(submission_plan.lane)
                if isinstance(answer, Unclear) or answer.outage:
                    outage.set()

    at_once = min(session.cluster.settings.max_submitting, len(planned))
    with ThreadPoolExecutor(max(at_once, 1)) as pool:
        others = [pool.submit(submit_the_rest) for _ in range(at_once - 1)]
        submit_the_rest()
    for other in others:
        other.result()
    return answers


def _begin_submissions(
    session: ClusterSession, planned: Sequence[PlannedSubmission]
) -> dict[int, JobSnapshot]:
    """Commits the attempts."""
    tickets = {}
    for submission_plan in planned:
        tickets.update(
            dict.fromkeys(submission_plan.ids, (wrapper.new_token(), submission_plan.spec.realm))
        )

    def take_off(update: JobUpdate) -> None:
        job = update.job  # It may have been cancelled, or even replayed, since we looked.
        if job.state is State.PENDING and job.stage in (None, Stage.ACTIVE):
            token, realm = tickets[job.id]
            handshake.begin_submission(update, of_task(token, job.array_index), realm)

    updates = jobs.update_locked(session.lease, list(tickets), session.context.now(), take_off)
    return {update.job.id: update.job for update in updates if update.changed}


def _for_task(session: ClusterSession, answer: SubmitResult, job: JobSnapshot) -> SubmitResult:
    if isinstance(answer, Accepted) and session.cluster.variables.task:
        return replace(answer, native_id=of_task(answer.native_id, job.array_index))
    return answer


def _submit(
    session: ClusterSession, submission_plan: PlannedSubmission, its_jobs: Sequence[JobSnapshot]
) -> SubmitResult:
    try:
        if not (
            Path(workdir := submission_plan.spec.workdir).is_dir() and os.access(workdir, os.X_OK)
        ):
            return Rejected(f"the work directory {workdir} no longer exists, or cannot be entered")
        submission = _prepare(session, submission_plan, its_jobs)
    except (FileNotFoundError, PermissionError) as error:
        return Rejected(f"cannot set the job up: {describe(error)}")
    except OSError as error:
        return TryLater(f"cannot set the job up: {describe(error)}", outage=True)
    except Exception as error:  # Nothing was submitted, and this job must not hold up the rest.
        return Rejected(f"cannot set the job up: {error}")
    try:
        return session.cluster.submit(submission)
    except Exception as error:
        log.crash("submit_crashed", job=its_jobs[0].id, cluster=session.cluster.name)
        return Unclear(f"the tracker failed while submitting: {error}")


def _prepare(
    session: ClusterSession, submission_plan: PlannedSubmission, its_jobs: Sequence[JobSnapshot]
) -> Submission:
    cluster, spec, first = session.cluster, submission_plan.spec, its_jobs[0]
    files = session.context.files(first)
    tasks = {job.array_index: job.id for job in its_jobs if job.array_index is not None}
    directives = (
        cluster.directives_for(Script.read(spec.script).directives, spec) if spec.script else ()
    )
    environment = environments.load(session.context.config.state_dir, spec.environment)
    if cluster.variables.native_id:
        umask = environment.limits.get("umask", 0o077)
        files.write_environment(environment.variables, environment.overridden, umask)
    return Submission(
        job_id=first.id,
        token=whole_of(files.token) if cluster.variables.task else files.token,
        spec=spec,
        wrapper=files.write_wrapper(spec, directives, cluster.variables, tasks),
        directives=directives,
        default_output=files.output,
        scheduler_log=files.scheduler_log,
        array=Array(tuple(tasks), submission_plan.limit) if tasks else None,
        array_id=first.array_id,
        environment=environment.variables,
        overridden=environment.overridden,
        limits=environment.limits,
    )
