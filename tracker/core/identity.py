"""This module decides whether a scheduler's record is about a tracked job.

The native id alone cannot decide that, because schedulers reuse their ids.
"""

import re
from collections.abc import Sequence
from datetime import timedelta

from tracker.core.arrays import whole_of
from tracker.core.job import JobSnapshot
from tracker.core.records import SchedulerRecord

ANYONE = "?"
"""A job that is known from a log has this `uid`, because a log need not name the job's owner."""

CLOCK_SKEW = timedelta(hours=1)
_LATEST_REQUEUE = timedelta(days=1)


def is_ours(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return True if a record that has the job's native id is about the job's latest attempt.

    A record without a token may still be the job's, because jobs and site plugins can rewrite the
    field that carries the token. The submit time decides in that case.
    """
    attempt = job.attempt
    if attempt.uid == ANYONE:
        # The attempt's submit time comes from a log, or is only the time when it was first seen.
        queued, seen = record.queued_at, attempt.queued_at
        return not (queued and seen) or queued <= seen + CLOCK_SKEW
    if record.uid != attempt.uid:
        return False
    if record.token is not None and not job.policy.adopted:
        # A wrapper's path has no index, although a task that was submitted alone has one.
        return record.token in (attempt.token, whole_of(attempt.token))
    if record.queued_at is None:
        return True
    if attempt.queued_at is None:  # No poll has seen the job, so only our own clock dates it.
        latest = attempt.submitted_at if record.restarts == 0 else None
        is_too_late = latest is not None and record.queued_at > latest + CLOCK_SKEW
        return record.queued_at >= attempt.opened_at - CLOCK_SKEW and not is_too_late
    if record.restarts == 0:
        return record.queued_at == attempt.queued_at  # Only a requeue moves the submit time.
    return record.queued_at >= attempt.queued_at


def is_back(job: JobSnapshot, record: SchedulerRecord) -> bool:
    """Return True if a record in the queue that has an ended job's native id is about that job.

    A job can be requeued only until its scheduler forgets it. So a record that has no token of the
    job's, and was queued long after the job's end, is of another job with the same id.
    """
    ended, queued = job.ended_at, record.queued_at
    is_timely = ended is not None and queued is not None and queued <= ended + _LATEST_REQUEUE
    return is_ours(job, record) and (is_timely or record.token == job.attempt.token)


def short_forms(native_id: str) -> set[str]:
    """Return the ways in which a person may type a native id.

    For example, `7` may stand for the task `7_1`, the proc `7.0` or the PBS job
    `7.pbs.example.org`. Grid Engine's users write that task as `7.1`, and LSF's as `7[1]`. PBS's
    write `7[]` for the subjob `7[1].pbs` and its siblings.
    """
    forms = {native_id, re.sub(r"\[\d+\]", "[]", native_id)}
    starts = (form[: cut.start()] for form in forms for cut in re.finditer(r"[_.]", form))
    in_brackets = re.sub(r"_(\d+)$", r"[\1]", native_id)
    return {*forms, native_id.replace("_", "."), in_brackets, *starts}


def own_records(job: JobSnapshot, records: Sequence[SchedulerRecord]) -> list[SchedulerRecord]:
    """Return the accounting records that belong to the job's latest attempt.

    All the given records have the job's native id. Records with a token are preferred.
    """
    plausible = [record for record in records if is_ours(job, record)]
    return [record for record in plausible if record.token] or plausible
