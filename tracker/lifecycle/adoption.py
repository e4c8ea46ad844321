"""Gives a job that someone else submitted its first attempt and its history so far."""

from tracker.core.job import Attempt
from tracker.core.records import AdoptableJob, Phase, latest_of
from tracker.core.states import Reason
from tracker.lifecycle import rules
from tracker.lifecycle.events import Event
from tracker.lifecycle.machine import JobUpdate


def adopt(update: JobUpdate, adoptable: AdoptableJob, token: str) -> None:
    """Give an adopted job its first attempt, and bring it up to date with its records.

    An existing hold is left in place, unless the job was handed over for the tracker to release.
    The scheduler never sees the token.
    """
    first, record = adoptable.records[0], adoptable.records[-1]
    attempt = Attempt(1, token, update.now, record.realm, record.native_id, uid=record.uid)
    update.job = update.job._replace(latest=attempt._replace(queued_at=first.queued_at))
    update.fire(Event("submit", detail="adopted", at=first.queued_at))
    if not adoptable.in_queue:
        phase = Phase.FAILED if record.phase is Phase.INTERRUPTED else record.phase
        record = latest_of(adoptable.records)._replace(phase=phase)
    is_as_submitted = record.phase is Phase.HELD and not record.restarts
    if update.job.policy.handed_over and is_as_submitted and record.reason is Reason.USER:
        update.fire(Event("hold", Reason.HANDSHAKE))
    rules.follow(update, record)
    rules.annotate(update, record)
