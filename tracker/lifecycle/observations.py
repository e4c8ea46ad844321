"""The rules for a job that a source reports on. Its news may be repeated, late or incomplete."""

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
    """Its submission may be among what is missing."""
    record = first.record
    at = record.queued_at or record.started_at or first.at
    attempt = Attempt(1, token, update.now, native_id=record.native_id, queued_at=at, uid=ANYONE)
    update.job = update.job._replace(latest=attempt)
    update.fire(Event("submit", detail="adopted", at=at))


def apply_observation(update: JobUpdate, observation: Observation, lost_after: timedelta) -> None:
    job, record = update.job, observation.record
    if not job.has_open_attempt:
        if record.allocation and record.restarts is not None:  # A query knows what the log did not.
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

    now, update.now = update.now, observation.at  # So that history has the time when it happened.
    if _is_another_run(job, record):
        update.fire(Event("requeue", Reason.SCHEDULER))
    rules.follow(update, record)
    rules.annotate(update, record)
    update.now = now


def _is_another_run(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """With no word of the last one's end. On the same host, it may be the same start again."""
    is_a_start = record.phase is Phase.RUNNING and record.started_at and record.restarts is None
    hosts = {job.attempt.hosts, record.hosts} - {None}
    return bool(is_a_start) and job.in_a_run and not job.suspended and len(hosts) > 1
