"""This module defines a verification as a generator.

Many verifications can then take turns in one thread, and a slow one does not delay the rest.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from tracker.core.backoff import Backoff
from tracker.core.job import Verdict
from tracker.core.public import Job
from tracker.core.spec import Spec
from tracker.hosts.base import Host

_BETWEEN_CHECKS = Backoff(first=timedelta(seconds=1), longest=timedelta(seconds=30))

Verification = Generator[datetime | None, None, Verdict]
"""A verification yields the time of its next turn, and returns the final verdict.

It yields None to ask for a turn as soon as possible. If it cannot decide, it raises `OSError` or
`CommandError`, and is started again later.
"""


@dataclass(frozen=True, slots=True)
class VerificationInput:
    """A `VerificationInput` holds what is needed to verify one job's verdict."""

    job: Job
    spec: Spec
    verdict: Verdict
    """This is the scheduler's verdict, which the verification may change."""
    grace: timedelta
    """The job's files may take this long to appear on a shared file system."""
    host: Host
    """The job's files are on this host."""
    now: Callable[[], datetime]


class CheckResult(NamedTuple):
    """A `CheckResult` is the verdict that one check of a job's results arrived at."""

    verdict: Verdict
    is_firm: bool
    """A verdict is firm if nothing that may still appear on a slow disk could change it."""


CheckRun = Generator[None, None, CheckResult]
"""One check is a generator too, which yields to let other verifications take a turn."""


def repeat_until_final(inputs: VerificationInput, check: Callable[[], CheckRun]) -> Verification:
    """Repeat a check until its verdict is firm, and return that verdict.

    A check that starts after the grace period is the last one, firm or not.
    """
    deadline, checks = inputs.verdict.heard_at + inputs.grace, 0
    while True:
        is_last, checks = inputs.now() >= deadline, checks + 1
        result = yield from check()
        if result.is_firm or is_last:
            return result.verdict
        yield min(inputs.now() + _BETWEEN_CHECKS.after(checks), deadline)
