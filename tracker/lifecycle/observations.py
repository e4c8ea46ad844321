"""The rules for a job that a source reports on. Its news may be repeated, late or incomplete."""

from datetime import timedelta

from tracker.core.identity import ANYONE
from tracker.core.job import Attempt, Tracked
from tracker.core.records import Phase, Record, Sighting
from tracker.core.states import Reason
from tracker.lifecycle import rules
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import Step

_ROUNDING = timedelta(seconds=1)


def begin(step: Step, first: Sighting, token: str) -> None:
    """Its submission may be among what is missing."""
    record = first.record
    at = record.queued_at or record.started_at or first.at
    attempt = Attempt(1, token, step.now, native_id=record.native_id, queued_at=at, uid=ANYONE)
    step.job = step.job._replace(latest=attempt)
    step.fire(Event("submit", detail="adopted", at=at))


def see(step: Step, sighting: Sighting, lost_after: timedelta) -> None:
    job, record = step.job, sighting.record
    if not job.has_open_attempt:
        if record.allocation and record.restarts is not None:  # A query knows what the log did not.
            step.job = job.with_attempt(hosts=job.attempt.hosts or record.hosts)
            rules.note(step, record.allocation)
        return
    if sighting.before_a_run and job.in_a_run:
        return
    if record.reason is Reason.LOST:
        since = job.attempt.doubt_since or step.now
        if step.now - since < lost_after:
            step.job = job.with_attempt(doubt_since=since)
            return
    elif not record.phase.final and sighting.at < job.changed_at - _ROUNDING:
        return

    now, step.now = step.now, sighting.at  # So that history has the time when it happened.
    if _is_another_run(job, record):
        step.fire(Event("requeue", Reason.SCHEDULER))
    rules.follow(step, record)
    rules.annotate(step, record)
    step.now = now


def _is_another_run(job: Tracked, record: Record) -> bool:
    """With no word of the last one's end. On the same host, it may be the same start again."""
    is_a_start = record.phase is Phase.RUNNING and record.started_at and record.restarts is None
    hosts = {job.attempt.hosts, record.hosts} - {None}
    return bool(is_a_start) and job.in_a_run and not job.suspended and len(hosts) > 1
