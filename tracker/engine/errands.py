"""Runs the errands of a source's poll. One that fails is called for again by the next poll."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from threading import Event

from tracker.core.errors import InputError, RefusedError, UnreachableError
from tracker.core.states import Trouble
from tracker.hosts.base import HostDownError
from tracker.sources.base import FAILURES, Errand, PollResult
from tracker.system.files import describe


def run(result: PollResult, stopping: Event) -> PollResult:
    """Run the errands, and return the result with the first failure added to its error."""
    if not (failures := list(_failures(result.errands, stopping))):
        return result
    trouble, words = failures[0]
    if result.error:
        return replace(result, error=f"{result.error}; {words}")
    return replace(result, error=words, trouble=trouble)


def _failures(errands: Sequence[Errand], stopping: Event) -> Iterator[tuple[Trouble, str]]:
    """Run the errands until an outage makes that pointless."""
    for errand in errands:
        if stopping.is_set():
            return
        try:
            errand.run()
        except (OSError, *FAILURES) as error:
            is_mistake = isinstance(error, InputError | RefusedError)
            cause = describe(error) if isinstance(error, OSError) else error
            words = f"cannot {errand.description or 'prepare its jobs'}: {cause}"
            yield Trouble.MISCONFIGURED if is_mistake else Trouble.UNREACHABLE, words
            if isinstance(error, UnreachableError | HostDownError):
                return
