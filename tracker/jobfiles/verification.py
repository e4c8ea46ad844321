"""What a review is: a generator, so that many can take turns and none holds up the rest."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from tracker.core.backoff import Backoff
from tracker.core.job import Verdict
from tracker.core.public import Job
from tracker.core.spec import Spec
from tracker.jobfiles.search import Searcher

_BETWEEN_CHECKS = Backoff(first=timedelta(seconds=1), longest=timedelta(seconds=30))

Verification = Generator[datetime | None, None, Verdict]
"""It yields when it wants its next turn, or None for soon; and returns the final verdict.

If it cannot tell, it raises `OSError` or `CommandError`, and is begun again later.
"""


@dataclass(frozen=True, slots=True)
class VerificationInput:
    job: Job
    spec: Spec
    verdict: Verdict
    """The scheduler's."""
    grace: timedelta
    searcher: Searcher
    now: Callable[[], datetime]


class CheckResult(NamedTuple):
    verdict: Verdict
    is_firm: bool
    """Nothing that has yet to show on a slow disk would change it."""


CheckRun = Generator[None, None, CheckResult]


def repeat_until_final(inputs: VerificationInput, check: Callable[[], CheckRun]) -> Verification:
    """Looks until the opinion is firm, or a whole look has been made after the grace period."""
    deadline, checks = inputs.verdict.heard_at + inputs.grace, 0
    while True:
        is_last, checks = inputs.now() >= deadline, checks + 1
        result = yield from check()
        if result.is_firm or is_last:
            return result.verdict
        yield min(inputs.now() + _BETWEEN_CHECKS.after(checks), deadline)
