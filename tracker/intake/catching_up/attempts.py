"""This module finds the submissions in the state folder that the database does not know.

Each becomes an attempt that is in flight, so the next poll looks for its token in the queue, and
then for its exit file.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from tracker.context import Context
from tracker.core.arrays import whole_of
from tracker.core.errors import TrackerError
from tracker.core.job import JobSnapshot, Wish
from tracker.core.states import Action, Reason, Stage, State
from tracker.intake.catching_up import placeholders
from tracker.intake.catching_up.placeholders import Placeholder
from tracker.jobfiles import traces
from tracker.jobfiles.traces import Trace
from tracker.lifecycle.checkpoints import AttemptCheckpoint, Checkpoint
from tracker.lifecycle.events import TRACKER
from tracker.schedulers.base import QueryFailedError
from tracker.store import jobs, known

CLOCK_SLACK = timedelta(seconds=5)
"""A file that is older than its job by more than this belongs to an earlier database's job."""


class Queued(NamedTuple):
    """Where a token was seen."""

    cluster: str
    realm: str


def tokens_in_queues(context: Context) -> dict[str, Queued]:
    """Return the tokens in the queues of the clusters that answer."""
    found: dict[str, Queued] = {}
    for name, cluster in context.clusters.items():
        with suppress(TrackerError, QueryFailedError):
            cluster.check_installed()
            found |= {r.token: Queued(name, r.realm) for r in cluster.queue("") if r.token}
    return found


def of_known_jobs(
    context: Context, connection: sa.Connection, created: Mapping[int, datetime]
) -> Iterator[Checkpoint]:
    """Yield a checkpoint for each of these jobs whose latest submission the database lacks."""
    state_dir, tokens = context.config.state_dir, known.tokens(connection, list(created))
    submissions = set(map(whole_of, tokens))
    by_directory: dict[int, dict[int, JobSnapshot]] = defaultdict(dict)
    for job in jobs.get_many(connection, list(created)):
        if not job.policy.adopted:
            by_directory[job.array_id or job.id][job.id] = job
    for directory_id, members in by_directory.items():
        if traces.tokens_in(state_dir, directory_id).keys() <= submissions:
            continue
        specs, by_job = jobs.get_specs(connection, list(members)), defaultdict(list)
        for trace in traces.read(state_dir, directory_id):
            id_ = trace.job_id
            if id_ in members and trace.at >= created[id_] - CLOCK_SLACK and trace.fits(specs[id_]):
                by_job[id_].append(trace)
        for id_, own in by_job.items():
            if own[-1].token not in tokens and _is_conclusive(members[id_], own):
                unknown = [trace for trace in own if trace.token not in tokens]
                yield _next_attempt(members[id_], unknown, specs[id_].realm)


def of_later_jobs(context: Context, last_id: int, since: datetime | None) -> dict[int, Trace]:
    """Return the latest trace of each job whose id is above the database's last."""
    state_dir = context.config.state_dir
    return {
        trace.job_id: trace
        for directory_id in traces.directories_after(state_dir, last_id)
        for trace in traces.read(state_dir, directory_id)
        if since is None or trace.at >= since - CLOCK_SLACK
    }


def placeholder_for(context: Context, trace: Trace, queued: Queued | None) -> Placeholder:
    """Choose the cluster of a later job: the one that has it, or one that its wrapper suits."""
    if queued:
        return Placeholder(queued.cluster, trace)
    usual = placeholders.any_cluster(context)
    for name in sorted(context.clusters, key=lambda name: name != usual):
        variable = context.clusters[name].variables.run
        if (
            f'\ntracker_runs="${{{variable}:' if variable else "\ntracker_runs=\n"
        ) in trace.wrapper:
            return Placeholder(name, trace)
    return Placeholder(usual, trace)


def first_attempt(placeholder: Placeholder, trace: Trace, queued: Queued | None) -> Checkpoint:
    """Return the checkpoint of a later job. If it is on hold, a person must decide about it."""
    attempt = _in_flight(1, trace, queued.realm if queued else "", Reason.LOST)
    stay_held = Wish(Action.HOLD, Reason.USER, TRACKER)
    return Checkpoint(
        trace.job_id, placeholder.cluster, trace.at, State.PENDING, attempt, None, stay_held, 0
    )


def _is_conclusive(job: JobSnapshot, own: Sequence[Trace]) -> bool:
    """Return whether the last of a job's traces, whose token is unknown, is a later attempt.

    A task gets a new token after each refusal, so it can have wrappers that were never an attempt.
    """
    if job.state is State.FINISHED:
        return False
    if job.array_id is None or own[-1].has_started:
        return True
    if job.state is State.PENDING:
        return not job.in_flight
    has_run = any(t.has_started for t in own if job.latest and t.token == job.latest.token)
    return has_run and not job.state.ended and job.retries_used < job.policy.retries


def _next_attempt(job: JobSnapshot, unknown: Sequence[Trace], realm: str) -> Checkpoint:
    latest, is_pending = unknown[-1], job.state is State.PENDING
    may_be_refused = job.array_id and is_pending and job.has_open_attempt and not latest.has_started
    number = job.latest.number + 1 if job.latest else 1
    retries = sum(trace.has_started for trace in unknown[:-1]) + (not is_pending)
    return Checkpoint(
        job.id,
        job.cluster,
        latest.at,
        State.PENDING,
        _in_flight(number, latest, realm, None if may_be_refused else Reason.LOST),
        Stage.ACTIVE if job.policy.gated else None,
        job.wish if is_pending else None,
        0 if job.state.ended else job.retries_used + retries,
    )


def _in_flight(
    number: int, trace: Trace, realm: str, suspected: Reason | None
) -> AttemptCheckpoint:
    return AttemptCheckpoint(
        number, trace.token, trace.at, realm, in_flight=True, suspected=suspected
    )
