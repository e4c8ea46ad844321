"""Submits the pending jobs that `submission_plan` chooses, a batch at a time.

`lifecycle.handshake` has the rules.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from tracker.context import ClusterSession, Context
from tracker.core.arrays import of_task
from tracker.core.errors import InputError
from tracker.core.job import JobSnapshot
from tracker.core.records import Accepted, NotSetUp, Rejected, SubmitResult, TryLater, Unclear
from tracker.core.states import Stage, State, Step
from tracker.engine import amend
from tracker.engine.set_up import SetUp
from tracker.engine.submission_plan import PlannedSubmission, plan
from tracker.engine.submit_pace import SubmitPace
from tracker.hosts.base import HostDownError, Task
from tracker.jobfiles import wrapper
from tracker.lifecycle import handshake
from tracker.lifecycle.machine import JobUpdate
from tracker.reconfigure import locations
from tracker.schedulers.registry import Cluster
from tracker.schedulers.responses import not_set_up
from tracker.sources.base import Deferral
from tracker.store import faults, jobs
from tracker.store.faults import Errors
from tracker.system import log


def amended(
    context: Context, cluster: Cluster, planned: Sequence[PlannedSubmission], pass_began: datetime
) -> tuple[list[PlannedSubmission], dict[int, Deferral]]:
    """Return the submissions as their jobs' sources want them, and the jobs that must wait."""
    specs = {item.ids[0]: item.spec for item in planned}
    answers = amend.ask_sources(context, cluster, specs, pass_began)
    kept, deferred = [], dict[int, Deferral]()
    for item in planned:
        answer = answers.get(item.ids[0])
        if isinstance(answer, Deferral):
            deferred |= dict.fromkeys(item.ids, answer)
        else:
            kept.append(item._replace(spec=answer.spec, amendment=answer) if answer else item)
    return kept, deferred


def submit_batch(session: ClusterSession, pass_began: datetime, pace: SubmitPace) -> bool:
    """Submit one batch through the handshake, and return whether more jobs may be ready."""
    context, cluster = session.context, session.cluster
    planned = plan(context, cluster, pace.batch_size)
    if not planned or context.is_outdated():
        return False
    locations.note_queries(context, cluster, are_proved=False)
    planned, deferred = amended(context, cluster, planned, pass_began)
    amend.defer(session, deferred)
    try:
        set_up = SetUp(session, [item.spec for item in planned])
    except HostDownError as error:
        # As when the scheduler is down, the first job stands for the others, and a poll follows.
        in_flight = _begin_submissions(session, planned[:1])
        outage: SubmitResult = TryLater(str(error), outage=True)
        results, too_early = dict.fromkeys(in_flight, outage), set[int]()
    else:
        in_flight = _begin_submissions(session, planned)
        at_once, began = pace.at_once(planned, set_up, context.now()), time.monotonic()
        batch = _Batch(session, set_up, in_flight, deadline=began + pace.batch_seconds)
        results = batch.submit(planned, at_once)
        answers = [results[item.ids[0]] for item in planned if item.ids[0] in results]
        pace.note(answers, at_once, time.monotonic() - began, context.now())
        still_wanted = [item for item in planned if not in_flight.keys().isdisjoint(item.ids)]
        too_early = pace.out_of_order(still_wanted, results) if at_once > 1 else set()
    next_tries = faults.record(session.lease, context.now(), results, _errors(planned, results))

    notes = {id_: item.note for item in planned for id_ in item.ids}

    def record_result(update: JobUpdate) -> None:
        if update.job.id in too_early:
            handshake.abandon(update, watch_for=cluster.settings.lost_after)
            return
        if isinstance(result := results.get(update.job.id), Accepted | Unclear):
            handshake.note_amendment(update, notes[update.job.id])
        handshake.record_response(update, result)
        if isinstance(result, NotSetUp):
            handshake.wait_for_files(update, next_tries[update.job.id])

    jobs.update_locked(session.lease, list(in_flight), context.now(), record_result)
    sent = [
        (in_flight[id_], item.spec)
        for item in planned
        for id_ in item.ids
        if item.amendment
        and id_ not in too_early
        and isinstance(results.get(id_), Accepted | Unclear)
    ]
    amend.keep_specs(session, sent)
    return bool(in_flight or deferred) and bool(plan(context, cluster, 1))


class _Batch:
    """Runs the submit commands of one batch, and stops early if the rest should wait."""

    def __init__(
        self,
        session: ClusterSession,
        set_up: SetUp,
        in_flight: Mapping[int, JobSnapshot],
        deadline: float,
    ) -> None:
        self._session, self._set_up, self._in_flight = session, set_up, in_flight
        self._deadline = deadline
        self._results: dict[int, SubmitResult] = {}
        self._refused_lanes: set[str] = set()
        self._has_outage = False
        self._withdrawn: set[int] = set()
        """The first job of each submission that the host was told not to go on with."""

    def submit(self, planned: Sequence[PlannedSubmission], at_once: int) -> dict[int, SubmitResult]:
        """Return the results by job.

        A job that has no result was not submitted, because the batch was cut short or its lane was
        refused.
        """
        cluster = self._session.cluster
        tasks = [
            Task(partial(self._submit, item, members), partial(self._is_wanted, item))
            for item in planned
            # If a task has been cancelled since the plan was made, the others are numbered anew.
            if len(members := self._members_of(item)) == len(item.ids)
        ]
        cluster.host.overlap(tasks, at_once)
        return self._results

    def _members_of(self, item: PlannedSubmission) -> list[JobSnapshot]:
        return [self._in_flight[id_] for id_ in item.ids if id_ in self._in_flight]

    def _is_wanted(self, item: PlannedSubmission) -> bool:
        is_late = self._results and time.monotonic() > self._deadline
        is_refused = self._has_outage or item.lane in self._refused_lanes
        if is_late or is_refused or self._session.stopping.is_set():
            self._withdrawn.add(item.ids[0])
        return item.ids[0] not in self._withdrawn

    def _submit(self, item: PlannedSubmission, members: Sequence[JobSnapshot]) -> None:
        result, first = _submit(self._session, self._set_up, item, members), members[0]
        if isinstance(result, TryLater) and item.ids[0] in self._withdrawn:
            return
        cluster = self._session.cluster
        if isinstance(result, TryLater) and result.max_tasks is not None and item.native_indices:
            # The tasks get no result, so they are planned again at once, in smaller arrays.
            cluster.lower_array_size(item.spec, min(result.max_tasks, len(members) - 1))
            log.info("array_refused", job=first.id, cluster=first.cluster, error=result.message)
            return
        if isinstance(result, Rejected) and item.amendment:
            why = item.amendment.explain_refusal(result.message)
            result = NotSetUp(why) if why else result
        self._results.update({job.id: _for_task(cluster, item, result, job) for job in members})
        if isinstance(result, TryLater | Unclear | NotSetUp) and not self._has_outage:
            log.warning(
                "submit_unsettled", job=first.id, cluster=first.cluster, error=result.message
            )
        if isinstance(result, TryLater | Unclear):
            self._refused_lanes.add(item.lane)
            self._has_outage |= isinstance(result, Unclear) or result.outage


def _begin_submissions(
    session: ClusterSession, planned: Sequence[PlannedSubmission]
) -> dict[int, JobSnapshot]:
    """Commit an attempt with a new token for each planned job, and return those jobs."""
    tokens = {}
    for item in planned:
        tokens.update(dict.fromkeys(item.ids, (wrapper.new_token(), item)))

    def begin(update: JobUpdate) -> None:
        job = update.job  # The job may have been cancelled, or even replayed, since it was planned.
        if job.state is State.PENDING and job.stage in (None, Stage.ACTIVE):
            token, item = tokens[job.id]
            index = item.native_indices[job.id] if item.native_indices else job.array_index
            handshake.begin_submission(update, of_task(token, index), item.spec.realm)
            # A job may be refused for hours, so a further try is noted only if it may be taken.
            if not job.has_open_attempt:
                handshake.note_amendment(update, item.note)

    updates = jobs.update_locked(session.lease, list(tokens), session.context.now(), begin)
    return {update.job.id: update.job for update in updates if update.changed}


def _for_task(
    cluster: Cluster, item: PlannedSubmission, result: SubmitResult, job: JobSnapshot
) -> SubmitResult:
    """Turn the result for an array into that for one task, whose native id includes its index."""
    if isinstance(result, Accepted) and item.native_indices:
        native_id = cluster.task_id(result.native_id, item.native_indices[job.id])
        return replace(result, native_id=native_id)
    return result


def _submit(
    session: ClusterSession, set_up: SetUp, item: PlannedSubmission, members: Sequence[JobSnapshot]
) -> SubmitResult:
    try:
        submission = set_up.submission(
            item.spec, members, item.limit, item.rows, is_native_array=bool(item.native_indices)
        )
    except InputError as error:
        return Rejected(str(error))
    except FileNotFoundError as error:
        return Rejected(not_set_up(error).message)
    except OSError as error:
        return not_set_up(error)
    except HostDownError as error:
        return TryLater(str(error), outage=True)
    except Exception as error:  # A fault with this job must not stop the others.
        log.crash("submit_crashed", job=members[0].id, cluster=session.cluster.name)
        return NotSetUp(f"the tracker failed while setting the job up: {error!r}")
    try:
        return session.cluster.submit(submission)
    except HostDownError as error:
        return Unclear(str(error))
    except Exception as error:
        log.crash("submit_crashed", job=members[0].id, cluster=session.cluster.name)
        return Unclear(f"the tracker failed while submitting: {error}")


def _errors(planned: Sequence[PlannedSubmission], results: Mapping[int, SubmitResult]) -> Errors:
    """Return why jobs were not submitted. A refused array's first task stands for the others."""
    errors: dict[int, tuple[Step, str]] = {}
    for item in planned:
        ids = [job_id for job_id in item.ids if job_id in results]
        match results[ids[0]] if ids else None:
            case NotSetUp(message):
                errors |= dict.fromkeys(ids, (Step.SET_UP, message))
            case TryLater(message, outage):
                errors[ids[0]] = (Step.SUBMIT if outage else Step.QUOTA, message)
    return errors
