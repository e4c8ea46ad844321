"""The rules for a job that a source observes. Observations may be repeated, late or missing."""

from datetime import timedelta

from tracker.core.identity import ANYONE
from tracker.core.job import Attempt, JobSnapshot
from tracker.core.records import Observation, Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.lifecycle import rules
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate

_ROUNDING = timedelta(seconds=1)


def begin_tracking(update: JobUpdate, first: Observation, token: str) -> None:
    """Give a job its attempt from its first observation, which need not be of its submission."""
    record = first.record
    at = record.queued_at or record.started_at or first.at
    attempt = Attempt(1, token, update.now, native_id=record.native_id, queued_at=at, uid=ANYONE)
    update.job = update.job._replace(latest=attempt)
    update.fire(Event("submit", detail="adopted", at=at))
    if record.phase is Phase.QUEUED and record.started_at:  # It has just been put out of a run.
        rules.follow(update, record._replace(phase=Phase.RUNNING, detail="Running"))


def apply_observation(update: JobUpdate, observation: Observation, lost_after: timedelta) -> None:
    """Bring a job up to date with one observation, unless that is older than what is known."""
    job, record = update.job, observation.record
    if not job.has_open_attempt:
        # A query of the scheduler can add details that the log did not have.
        if record.allocation and record.restarts is not None:
            update.job = job.with_attempt(hosts=job.attempt.hosts or record.hosts)
            rules.note(update, record.allocation)
        return
    if observation.before_a_run and job.in_a_run:
        return
    if record.reason is Reason.LOST:
        since = job.attempt.doubt_since or update.now
        if update.now - since < lost_after:
            update.job = job.with_attempt(doubt_since=since)
            return
    elif not record.phase.final and observation.at < job.changed_at - _ROUNDING:
        return

    # History should have the time when the event happened.
    now, update.now = update.now, observation.at
    if _is_another_run(job, record):
        update.fire(Event("requeue", Reason.SCHEDULER))
    rules.follow(update, record)
    rules.annotate(update, record)
    update.now = now


def _is_another_run(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return whether a running job has started again, although the end of its run was not seen.

    A start on the same host does not count, since it may be a repeat of the same observation.
    """
    is_a_start = record.phase is Phase.RUNNING and record.started_at and record.restarts is None
    hosts = {job.attempt.hosts, record.hosts} - {None}
    return bool(is_a_start) and job.in_a_run and not job.suspended and len(hosts) > 1
