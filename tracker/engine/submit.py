"""Chooses the pending jobs to submit next, and submits them a batch at a time.

`lifecycle.handshake` has the rules.
"""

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
from tracker.jobfiles.wrapper import Launch
from tracker.lifecycle import handshake
from tracker.lifecycle.machine import JobUpdate
from tracker.schedulers.base import Submission
from tracker.schedulers.registry import Cluster
from tracker.store import jobs, pending
from tracker.store.pending import ArrayLimit
from tracker.system import log
from tracker.system.files import describe, make_private_directory

BATCH = 50
_BATCH_SECONDS = 1
"""A batch is cut short after this long, so that cancels and releases need not wait for it."""


class PlannedSubmission(NamedTuple):
    """What one submit command takes: a job, or the ready tasks of a native array."""

    ids: Sequence[int]
    spec: Spec
    lane: str
    limit: int | None = None
    """How many of the tasks the scheduler may run at once."""


def plan(context: Context, cluster: Cluster, max_rows: int) -> list[PlannedSubmission]:
    """Choose what to submit, oldest first, within the cluster's limit and each array's.

    At most `max_rows` pending jobs are considered.
    """
    now, native = context.now(), cluster.variables.task is not None
    with context.database.read() as connection:
        oldest, max_active = (
            pending.ready(connection, cluster.name, now, max_rows),
            cluster.settings.max_active,
        )
        active: Counter[ArrayLimit] = Counter()
        room = None
        # Counting the active jobs is slow, so it is done only if there is a limit.
        if oldest and (max_active or any(job.array_limit for job in oldest)):
            active = pending.active(connection, cluster.name)
            room = max_active - active.total() if max_active else None
            active -= pending.held_tasks(connection, cluster.name)
        full = {a.array_id for a, n in active.items() if a.array_id and a.limit and n >= a.limit}

        planned: list[PlannedSubmission] = []
        for job in pending.ready(connection, cluster.name, now, max_rows, full) if full else oldest:
            if job.array_id in full or (room is not None and room <= 0):
                continue
            array, ids, limit = ArrayLimit(job.array_id, job.array_limit), [job.id], None
            if job.array_id and native:
                ids = list(pending.ready_like(connection, cluster.name, now, job))
                # An array may be larger than a quota will ever allow, so each refusal halves it.
                ids = ids[: max(1, len(ids) >> job.deferrals)]
                # The scheduler's own limit would not count the tasks that were submitted earlier.
                if array.limit and active[array]:
                    ids = ids[: array.limit - active[array]]
                limit = array.limit
            ids = ids[:room]
            planned.append(PlannedSubmission(ids, Spec.from_json(job.spec), job.lane, limit))
            room = None if room is None else room - len(ids)
            active[array] += len(ids)
            if job.array_id and (native or (array.limit and active[array] >= array.limit)):
                full.add(job.array_id)
        return planned


def submit_batch(session: ClusterSession) -> bool:
    """Submit one batch through the handshake, and return whether more jobs may be ready."""
    context = session.context
    planned = plan(context, session.cluster, BATCH)
    in_flight = _begin_submissions(session, planned)
    results = _submit_all(session, planned, in_flight)

    def record_result(update: JobUpdate) -> None:
        handshake.record_response(update, results.get(update.job.id))

    jobs.update_locked(session.lease, list(in_flight), context.now(), record_result)
    return bool(in_flight) and bool(plan(context, session.cluster, 1))


def _submit_all(
    session: ClusterSession,
    planned: Sequence[PlannedSubmission],
    in_flight: Mapping[int, JobSnapshot],
) -> dict[int, SubmitResult]:
    """Run the submit commands, and return their results by job.

    A job that has no result was not submitted, because the batch was cut short or its lane was
    refused.
    """
    results: dict[int, SubmitResult] = {}
    refused_lanes, outage = set(), threading.Event()
    remaining, deadline = iter(planned), time.monotonic() + _BATCH_SECONDS

    def submit_the_rest() -> None:
        for item in remaining:
            is_late = results and time.monotonic() > deadline
            if session.stopping.is_set() or outage.is_set() or is_late:
                return
            members = [in_flight[id_] for id_ in item.ids if id_ in in_flight]
            if not members or item.lane in refused_lanes:
                continue
            result, first = _submit(session, item, members), members[0]
            results.update({job.id: _for_task(session, result, job) for job in members})
            if isinstance(result, TryLater | Unclear):
                log.warning(
                    "submit_unsettled", job=first.id, cluster=first.cluster, error=result.message
                )
                refused_lanes.add(item.lane)
                if isinstance(result, Unclear) or result.outage:
                    outage.set()

    at_once = min(session.cluster.settings.max_submitting, len(planned))
    with ThreadPoolExecutor(max(at_once, 1)) as pool:
        others = [pool.submit(submit_the_rest) for _ in range(at_once - 1)]
        submit_the_rest()
    for other in others:
        other.result()
    return results


def _begin_submissions(
    session: ClusterSession, planned: Sequence[PlannedSubmission]
) -> dict[int, JobSnapshot]:
    """Commit an attempt with a new token for each planned job, and return those jobs."""
    tokens = {}
    for item in planned:
        tokens.update(dict.fromkeys(item.ids, (wrapper.new_token(), item.spec.realm)))

    def begin(update: JobUpdate) -> None:
        job = update.job  # The job may have been cancelled, or even replayed, since it was planned.
        if job.state is State.PENDING and job.stage in (None, Stage.ACTIVE):
            token, realm = tokens[job.id]
            handshake.begin_submission(update, of_task(token, job.array_index), realm)

    updates = jobs.update_locked(session.lease, list(tokens), session.context.now(), begin)
    return {update.job.id: update.job for update in updates if update.changed}


def _for_task(session: ClusterSession, result: SubmitResult, job: JobSnapshot) -> SubmitResult:
    """Turn the result for an array into that for one task, whose native id includes its index."""
    if isinstance(result, Accepted) and session.cluster.variables.task:
        return replace(result, native_id=of_task(result.native_id, job.array_index))
    return result


def _submit(
    session: ClusterSession, item: PlannedSubmission, members: Sequence[JobSnapshot]
) -> SubmitResult:
    try:
        if not (Path(workdir := item.spec.workdir).is_dir() and os.access(workdir, os.X_OK)):
            return Rejected(f"the work directory {workdir} no longer exists, or cannot be entered")
        submission = _prepare(session, item, members)
    except (FileNotFoundError, PermissionError) as error:
        return Rejected(f"cannot set the job up: {describe(error)}")
    except OSError as error:
        return TryLater(f"cannot set the job up: {describe(error)}", outage=True)
    # Nothing was submitted, and a fault with this job must not stop the others.
    except Exception as error:
        return Rejected(f"cannot set the job up: {error}")
    try:
        return session.cluster.submit(submission)
    except Exception as error:
        log.crash("submit_crashed", job=members[0].id, cluster=session.cluster.name)
        return Unclear(f"the tracker failed while submitting: {error}")


def _prepare(
    session: ClusterSession, item: PlannedSubmission, members: Sequence[JobSnapshot]
) -> Submission:
    """Write the job's wrapper, and collect everything else that its adapter needs."""
    cluster, spec, first = session.cluster, item.spec, members[0]
    files = session.context.files(first)
    tasks = {job.array_index: job.id for job in members if job.array_index is not None}
    script = Script.read(spec.script) if spec.script else None
    directives = cluster.directives_for(script, spec) if script else ()
    environment = environments.load(session.context.config.state_dir, spec.environment)
    if cluster.variables.native_id:
        umask = environment.limits.get("umask", 0o077)
        setup = cluster.setup_for(spec)
        files.write_environment(environment.variables, environment.overridden, umask, setup)
    stepped = environment.origin.stepped_array
    launch = cluster.launch_for(script, spec, environment.variables)
    if launch is Launch.DIRECT:
        make_private_directory(files.shared_directory)  # The default output goes there.
        batch_script = Path(str(spec.script))
    else:
        batch_script = files.write_wrapper(
            spec, directives, cluster.variables, tasks, stepped_array=stepped, launch=launch
        )
    is_whole_array = bool(tasks) and len(tasks) == spec.array_shape[0]
    return Submission(
        job_id=first.id,
        token=whole_of(files.token) if cluster.variables.task else files.token,
        spec=spec,
        wrapper=batch_script,
        launch=launch,
        origin=environment.origin,
        script_link=files.script_link,
        directives=directives,
        default_output=files.output,
        scheduler_log=files.scheduler_log,
        array=Array(tuple(tasks), item.limit, stepped if is_whole_array else None)
        if tasks
        else None,
        array_id=first.array_id,
        environment=environment.variables,
        overridden=environment.overridden,
        limits=environment.limits,
    )
