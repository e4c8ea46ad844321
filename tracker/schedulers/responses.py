"""These functions read a command's response to a submission or an action, for every adapter."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from tracker.core.records import (
    Accepted,
    NotSetUp,
    Phase,
    SchedulerRecord,
    SubmitResult,
    TryLater,
    Unclear,
)
from tracker.schedulers.base import ActionFailure
from tracker.system.files import describe
from tracker.system.shell import Result

OUTAGE = partial(TryLater, outage=True)
"""This outcome means that the job was not taken, and that no other job would be taken now."""
PROBABLE_REJECTION = partial(Unclear, like_a_refusal=True)
"""This outcome means that the command gave an unknown response that does not suggest an outage."""

_OWN_FAILURE_STATUSES = range(1, 126)
"""A program chooses these exit statuses itself. Any other comes from a shell or a signal."""


@dataclass(frozen=True, slots=True)
class SubmitRule:
    """A rule gives the outcome of a failed submit command that meets all of its conditions.

    Each pattern is searched for, with `^` and `$` matching at every line.
    """

    outcome: Callable[[str], SubmitResult]
    """The outcome is called with the message for the user."""
    _: KW_ONLY
    statuses: Container[int] | None = None
    stderr: str | None = None
    stderr_lacks: str | None = None
    message: str | None = None
    server_error: str | None = None
    """The server must have sent an error that matches this pattern. `""` matches any error."""

    def matches(self, result: Result, message: str, server_error: str | None) -> bool:
        required = (
            (self.stderr, result.stderr),
            (self.message, message),
            (self.server_error, server_error),
        )
        return (
            (self.statuses is None or result.status in self.statuses)
            and all(pattern is None or _contains(text, pattern) for pattern, text in required)
            and (self.stderr_lacks is None or not _contains(result.stderr, self.stderr_lacks))
        )


def classify_submission(
    result: Result,
    rules: Sequence[SubmitRule],
    *,
    printed_ids: Sequence[Accepted],
    if_no_id: str,
    message: str | None = None,
    server_error: str | None = None,
) -> SubmitResult:
    """Return what became of a submission, given the result of its command.

    A command that succeeded must have printed exactly one id. For a command that failed, the first
    rule that matches decides. Everything else is `Unclear`, which is always safe: the next poll
    looks for the job by its token.

    `if_no_id` starts the message about a success without exactly one id. `message` replaces the
    command's own error text. `server_error` is the part of that text that came from the server.
    """
    message = message or result.complaint
    if result.status == 0:
        is_accepted = len(printed_ids) == 1
        return printed_ids[0] if is_accepted else PROBABLE_REJECTION(f"{if_no_id}: {message}")
    for rule in rules:
        if rule.matches(result, message, server_error):
            return rule.outcome(message)
    return Unclear(message, like_a_refusal=result.status in _OWN_FAILURE_STATUSES)


@dataclass(frozen=True, slots=True, kw_only=True)
class ActionErrors:
    """These patterns tell the errors of a scheduler's hold, release and cancel commands apart."""

    not_sent: str
    """The request never reached the server."""
    connection_lost: str
    """The server may have acted on the request, although no answer came back."""
    final: str | None = None
    """The server refused, and another try is pointless."""

    def about_job(self, line: str) -> ActionFailure:
        """Return the failure that an error line about one job reports."""
        is_an_answer = not _contains(line, self.connection_lost)
        return ActionFailure(
            line,
            final=self.final is not None and _contains(line, self.final),
            had_no_effect=is_an_answer or _contains(line, self.not_sent),
        )

    def about_command(self, result: Result) -> ActionFailure:
        """Return the failure of a command that did not say which jobs it failed for."""
        message = result.complaint
        if _contains(result.stderr, self.not_sent):
            return ActionFailure(message, had_no_effect=True)
        gave_up = result.status > 0 and not _contains(message, self.connection_lost)
        return ActionFailure(message, like_a_refusal=gave_up)


def not_set_up(error: OSError) -> NotSetUp:
    """Return the result for a job whose submission needs a file that cannot be used."""
    return NotSetUp(f"cannot set the job up: {describe(error)}")


def unreadable_log(native_id: str, error: OSError) -> SchedulerRecord:
    """Return the accounting record of a job whose log exists, but cannot be read."""
    return SchedulerRecord(native_id, Phase.UNREADABLE, f"cannot read its log {describe(error)}")


def failures_by_id(
    native_ids: Sequence[str],
    named: Mapping[str, ActionFailure],
    *,
    others: ActionFailure | None = None,
) -> dict[str, ActionFailure]:
    """Return the failures of an action on these jobs, ignoring any other job that is in `named`.

    `others` is the failure of every job that is not named.
    """
    return {id_: failure for id_ in native_ids if (failure := named.get(id_, others))}


def failures_from_error_lines(
    result: Result,
    native_ids: Sequence[str],
    lines: Iterable[tuple[str, str]],
    errors: ActionErrors,
) -> dict[str, ActionFailure]:
    """Return the failures of a command that names each job that it cannot act on, and continues.

    `lines` pairs an id with the error line about it. If a failed command names none of the jobs,
    all have failed.
    """
    if result.status == 0:
        return {}
    named = {id_: errors.about_job(line) for id_, line in lines if id_ in native_ids}
    return named or dict.fromkeys(native_ids, errors.about_command(result))


def _contains(text: str | None, pattern: str) -> bool:
    return text is not None and re.search(pattern, text, re.MULTILINE) is not None
