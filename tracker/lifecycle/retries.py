"""The rules that decide whether a failure leads to a retry, and with how much memory and time."""

import math
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from tracker.core.job import JobSnapshot
from tracker.core.spec import Spec
from tracker.core.states import Reason
from tracker.core.units import format_duration, format_memory
from tracker.lifecycle.events import Event

_LARGEST = 2**30
"""A limit without a cap stops at this many megabytes or seconds, which a column can still hold."""


class _Limit(NamedTuple):
    """The limit that an attempt has run into, and how the job's policy raises it."""

    name: str
    amount: int | None
    factor: float
    cap: int | None
    show: Callable[[int], str]
    with_amount: Callable[[int], Spec]


def after(job: JobSnapshot, failure: Event) -> Event:
    """Return the event for a failure: the `fail` itself, or a `retry` in its place.

    If a limit was to be raised and cannot be, the event's detail says why. The job is then retried
    only if `retry_on` names the reason, since it would probably fail in the same way.
    """
    if not job.has_retries_left:
        return failure
    plain = failure._replace(name="retry") if failure.reason in job.policy.retry_on else failure
    limit = _limit_reached(job, failure.reason)
    if limit is None:
        return plain
    if not limit.amount:
        return _saying(plain, f"the {limit.name} was not raised, since its amount is not known")
    had = limit.show(limit.amount)
    raised = min(math.ceil(round(limit.amount * limit.factor, 6)), limit.cap or _LARGEST, _LARGEST)
    if raised <= limit.amount:
        return _saying(plain, f"the {limit.name} was not raised, since {had} has reached the cap")
    retry = failure._replace(name="retry", spec=limit.with_amount(raised))
    return _saying(retry, f"the {limit.name} was raised from {had} to {limit.show(raised)}")


def _limit_reached(job: JobSnapshot, reason: Reason | None) -> _Limit | None:
    """Return the limit to raise. Only the scheduler knows one from a directive or a default."""
    policy, spec, attempt = job.policy, job.spec, job.attempt
    if spec and reason is Reason.OUT_OF_MEMORY and policy.memory_factor:
        return _Limit(
            "memory",
            spec.memory_mb or attempt.allocation.memory_mb,
            policy.memory_factor,
            policy.memory_cap_mb,
            format_memory,
            lambda megabytes: replace(spec, memory_mb=megabytes),
        )
    if spec and reason is Reason.TIMEOUT and policy.time_factor:
        return _Limit(
            "time limit",
            attempt.time_limit_seconds or spec.time_seconds,
            policy.time_factor,
            policy.time_cap_seconds,
            lambda seconds: format_duration(timedelta(seconds=seconds)),
            lambda seconds: replace(spec, time_seconds=seconds),
        )
    return None


def _saying(event: Event, remark: str) -> Event:
    return event._replace(detail=f"{event.detail}; {remark}" if event.detail else remark)
