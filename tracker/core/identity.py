"""Whether a scheduler's record is about our job. Native ids alone cannot say: they are reused."""

import re
from collections.abc import Sequence
from datetime import timedelta

from tracker.core.job import JobSnapshot
from tracker.core.records import SchedulerRecord

ANYONE = "?"
"""The `uid` of a job that is known from a log, which need not name its owner."""

CLOCK_SKEW = timedelta(hours=1)


def is_ours(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """For a record that has the job's native id.

    A missing token disproves nothing, since jobs and site plugins rewrite what carries it.
    """
    attempt = job.attempt
    if attempt.uid == ANYONE:  # Its submit time is the log's, or just when it was first seen.
        queued, seen = record.queued_at, attempt.queued_at
        return not (queued and seen) or queued <= seen + CLOCK_SKEW
    if record.uid != attempt.uid:
        return False
    if record.token is not None and not job.policy.adopted:
        return record.token == attempt.token
    if record.queued_at is None:
        return True
    if attempt.queued_at is None:
        return record.queued_at >= attempt.opened_at - CLOCK_SKEW
    if record.restarts == 0:
        return record.queued_at == attempt.queued_at  # Only a requeue moves the submit time.
    return record.queued_at >= attempt.queued_at


def short_forms(native_id: str) -> set[str]:
    """What a person may type for it: `7` for a task `7_1`, a proc `7.0` or `7.pbs.example.org`."""
    return {native_id, *(native_id[: cut.start()] for cut in re.finditer(r"[_.]", native_id))}


def own_records(job: JobSnapshot, records: Sequence[SchedulerRecord]) -> list[SchedulerRecord]:
    """Of the accounting records with one native id, those of the job's latest attempt."""
    plausible = [record for record in records if is_ours(job, record)]
    return [record for record in plausible if record.token] or plausible
