"""Chooses the pending jobs to submit next, and submits them a batch at a time.

`lifecycle.handshake` has the rules.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from tracker.context import ClusterSession, Context
from tracker.core.arrays import of_task, split_task
from tracker.core.errors import InputError
from tracker.core.job import JobSnapshot
from tracker.core.records import Accepted, NotSetUp, Rejected, SubmitResult, TryLater, Unclear
from tracker.core.spec import Spec
from tracker.core.states import Stage, State, Step
from tracker.engine import amend, sweep_arrays
from tracker.engine.set_up import Row, SetUp
from tracker.hosts.base import HostDownError, Task
from tracker.jobfiles import wrapper
from tracker.lifecycle import handshake
from tracker.lifecycle.machine import JobUpdate
from tracker.reconfigure import locations
from tracker.schedulers.registry import Cluster
from tracker.schedulers.responses import not_set_up
from tracker.sources.base import Amendment, Deferral
from tracker.store import faults, jobs, pending
from tracker.store.faults import Errors
from tracker.store.pending import ArrayLimit, Ready
from tracker.system import log

BATCH = 50
_BATCH_SECONDS = 1
"""A batch is cut short after this long, so that cancels and releases need not wait for it."""
_REMOTE_SCALE = 4
"""Over SSH a batch is this many times larger and longer, since each takes some round trips."""


class PlannedSubmission(NamedTuple):
    """What one submit command takes: a job, or the ready tasks of a native array."""

    ids: Sequence[int]
    spec: Spec
    lane: str
    limit: int | None = None
    """How many of the tasks the scheduler may run at once."""
    amendment: Amendment | None = None
    """What the job's source has chosen, if anything. `spec` is then the amended one."""
    rows: Mapping[int, Row] | None = None
    """What differs between the jobs, by id, if they are rows of a sweep in a native array."""
    native_indices: Mapping[int, int] | None = None
    """The scheduler's index for each job, by id, if they are a native array."""

    @property
    def note(self) -> str | None:
        return self.amendment.note if self.amendment else None


def plan(context: Context, cluster: Cluster, max_rows: int) -> list[PlannedSubmission]:
    """Choose what to submit, oldest first, within the cluster's limit and each array's.

    At most `max_rows` pending jobs are considered.
    """
    now, native = context.now(), cluster.variables.task is not None
    with context.database.read() as connection:
        oldest = pending.ready(connection, cluster.name, now, max_rows)
        if not oldest or locations.cluster_problem(connection, cluster):
            return []
    # The scheduler may be asked for its limit, so no transaction must be open.
    largest = _largest_arrays(cluster, oldest) if native else {}
    with context.database.read() as connection:
        max_active = cluster.settings.max_active
        active: Counter[ArrayLimit] = Counter()
        room = None
        # Counting the active jobs is slow, so it is done only if there is a limit.
        if max_active or any(job.array_limit for job in oldest):
            active = pending.active(connection, cluster.name)
            room = max_active - active.total() if max_active else None
            active -= pending.held_tasks(connection, cluster.name)
        full = {a.array_id for a, n in active.items() if a.array_id and a.limit and n >= a.limit}

        planned: list[PlannedSubmission] = []
        for job in pending.ready(connection, cluster.name, now, max_rows, full) if full else oldest:
            if job.array_id in full or (room is not None and room <= 0):
                continue
            if job.array_id and native and Spec.from_json(job.spec).sweep_name:
                full.add(job.array_id)
                if size := largest.get(job.array_id):  # A sweep that was not asked about must wait.
                    rows = pending.ready_in_array(connection, cluster.name, now, job.array_id)
                    arrays = list(_plan_sweep(cluster, rows, size, max_rows, room))
                    planned += arrays
                    room = None if room is None else room - sum(len(it.ids) for it in arrays)
                continue
            array, ids, limit = ArrayLimit(job.array_id, job.array_limit), [job.id], None
            own: Mapping[int, int] = {}
            if job.array_id and native:
                own = pending.ready_like(connection, cluster.name, now, job)
                ids = list(own)[: largest.get(job.array_id)]
                # An array may be larger than a quota will ever allow, so each refusal halves it.
                ids = ids[: max(1, len(ids) >> job.deferrals)]
                # The scheduler's own limit would not count the tasks that were submitted earlier.
                if array.limit and active[array]:
                    ids = ids[: array.limit - active[array]]
                limit = array.limit
            ids = ids[:room]
            item = PlannedSubmission(ids, Spec.from_json(job.spec), job.lane, limit)
            if own:
                numbers = cluster.number_tasks([own[id_] for id_ in ids])
                item = item._replace(native_indices=dict(zip(ids, numbers, strict=True)))
            planned.append(item)
            room = None if room is None else room - len(ids)
            active[array] += len(ids)
            if job.array_id and (native or (array.limit and active[array] >= array.limit)):
                full.add(job.array_id)
        return planned


def _largest_arrays(cluster: Cluster, ready: Sequence[Ready]) -> dict[int, int]:
    """Return how large a native array may be, for each of these jobs' arrays that can be split."""
    one_of_each = {job.array_id: job.spec for job in ready if job.array_id}
    specs = ((array_id, Spec.from_json(text)) for array_id, text in one_of_each.items())
    return {
        id_: cluster.largest_array(spec.realm)
        for id_, spec in specs
        if spec.sweep_name or cluster.splits_arrays
    }


def _plan_sweep(
    cluster: Cluster, ready: Iterable[Ready], largest: int, max_rows: int, room: int | None
) -> Iterator[PlannedSubmission]:
    """Yield a native array for each set of a sweep's ready rows that ask for the same resources."""
    size, enough = min(largest, room or largest), min(max_rows, room or max_rows)
    for alike in sweep_arrays.alike(((job, job.spec) for job in ready), size, enough):
        # As with any array, each refusal by a quota halves it.
        if not (members := alike[: max(1, len(alike) >> alike[0].deferrals)][:room]):
            return
        room = None if room is None else room - len(members)
        own = [job.array_index or 0 for job in members]
        indices = cluster.number_tasks(sweep_arrays.native_indices(own, largest))
        rows = {job.id: Row(job.spec, index) for job, index in zip(members, indices, strict=True)}
        first, numbers = members[0], dict(zip(rows, indices, strict=True))
        yield PlannedSubmission(
            list(rows), Spec.from_json(first.spec), first.lane, rows=rows, native_indices=numbers
        )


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


def submit_batch(session: ClusterSession, pass_began: datetime) -> bool:
    """Submit one batch through the handshake, and return whether more jobs may be ready."""
    context, cluster = session.context, session.cluster
    planned = plan(context, cluster, BATCH * _scale(cluster))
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
        results = dict.fromkeys(in_flight, outage)
    else:
        in_flight = _begin_submissions(session, planned)
        results = _Batch(session, set_up, in_flight).submit(planned)
    next_tries = faults.record(session.lease, context.now(), results, _errors(planned, results))

    notes = {id_: item.note for item in planned for id_ in item.ids}

    def record_result(update: JobUpdate) -> None:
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
        if item.amendment and isinstance(results.get(id_), Accepted | Unclear)
    ]
    amend.keep_specs(session, sent)
    return bool(in_flight or deferred) and bool(plan(context, cluster, 1))


class _Batch:
    """Runs the submit commands of one batch, and stops early if the rest should wait."""

    def __init__(
        self, session: ClusterSession, set_up: SetUp, in_flight: Mapping[int, JobSnapshot]
    ) -> None:
        self._session, self._set_up, self._in_flight = session, set_up, in_flight
        self._deadline = time.monotonic() + _BATCH_SECONDS * _scale(session.cluster)
        self._results: dict[int, SubmitResult] = {}
        self._refused_lanes: set[str] = set()
        self._has_outage = False
        self._withdrawn: set[int] = set()
        """The first job of each submission that the host was told not to go on with."""

    def submit(self, planned: Sequence[PlannedSubmission]) -> dict[int, SubmitResult]:
        """Return the results by job.

        A job that has no result was not submitted, because the batch was cut short or its lane was
        refused.
        """
        cluster = self._session.cluster
        tasks = [
            Task(partial(self._submit, item, members), partial(self._is_wanted, item))
            for item in planned
            if (members := [self._in_flight[id_] for id_ in item.ids if id_ in self._in_flight])
        ]
        cluster.host.overlap(tasks, cluster.settings.max_submitting)
        return self._results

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
        if isinstance(result, Rejected) and item.amendment:
            why = item.amendment.explain_refusal(result.message)
            result = NotSetUp(why) if why else result
        self._results.update({job.id: _for_task(self._session, result, job) for job in members})
        if isinstance(result, TryLater | Unclear | NotSetUp) and not self._has_outage:
            log.warning(
                "submit_unsettled", job=first.id, cluster=first.cluster, error=result.message
            )
        if isinstance(result, TryLater | Unclear):
            self._refused_lanes.add(item.lane)
            self._has_outage |= isinstance(result, Unclear) or result.outage


def _scale(cluster: Cluster) -> int:
    return _REMOTE_SCALE if cluster.host.is_remote else 1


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


def _for_task(session: ClusterSession, result: SubmitResult, job: JobSnapshot) -> SubmitResult:
    """Turn the result for an array into that for one task, whose native id includes its index."""
    if isinstance(result, Accepted) and session.cluster.variables.task:
        _, index = split_task(job.attempt.token)
        return replace(result, native_id=of_task(result.native_id, index))
    return result


def _submit(
    session: ClusterSession, set_up: SetUp, item: PlannedSubmission, members: Sequence[JobSnapshot]
) -> SubmitResult:
    try:
        submission = set_up.submission(item.spec, members, item.limit, item.rows)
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
