"""This module reads the responses of qsub, qhold, qrls and qdel."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.pbs.output import is_full_id
from tracker.schedulers.responses import (
    OUTAGE,
    PROBABLE_REJECTION,
    ActionErrors,
    SubmitRule,
    classify_submission,
    failures_from_error_lines,
)
from tracker.system.shell import Result

_NOT_SENT = (
    r"^qsub: (cannot connect to server|Failed to load configuration|unable to initialize security"
    r"|could not create/open tmp file)|^pbsconf error: "
)
_CONNECTION_LOST = (
    r"(?i)timed? ?out|connect|communicat|protocol|end of (file|message)|authenticat|credential"
    r"|shut(ting )?down|system error|internal|Error \(\d+\) submitting"
)
_FROM_QSUB = r"^(usage: qsub|qsub: )"
_BAD_REQUESTS = (
    *(15001, 15054, 15139, 15229),  # A dependency is invalid.
    *(15002, 15003, 15014, 15144),  # An attribute is invalid.
    *(15018, 15022, 15037, 15039),  # The queue is unknown, or does not allow the job.
    *(15023, 15045, 15049),  # The user, group or account is invalid.
    *(15035, 15036, 15089, 15108, 15109, 15110, 15111, 15116),  # The resources are invalid.
    *(15136, 15169),  # One of the site's PBS hooks rejected the job.
)
_USAGE_STATUS = 2
_REJECTION_STATUSES = {_USAGE_STATUS, *(number % 256 for number in _BAD_REQUESTS)}
"""qsub exits with the server's error number. Unlike the message, it cannot quote anyone's text."""
_SUBMIT_RULES = (
    SubmitRule(OUTAGE, stderr=_NOT_SENT),
    SubmitRule(
        TryLater, stderr=r"^qsub: (Maximum number of jobs|would exceed|Queue is not enabled)"
    ),
    SubmitRule(Rejected, statuses=_REJECTION_STATUSES, stderr=_FROM_QSUB),
    SubmitRule(Unclear, message=_CONNECTION_LOST),
    # An error number can give any exit status, even one that looks like a shell's.
    SubmitRule(PROBABLE_REJECTION, statuses=range(1, 256), stderr=_FROM_QSUB),
)
_ACTION_ERRORS = ActionErrors(
    not_sent=(
        r"^q\w+: (cannot connect to server|unable to initialize security)"
        r"|^Couldn't connect to cluster|^pbsconf error: "
    ),
    connection_lost=_CONNECTION_LOST,
    final=r"Unauthorized Request|Invalid request",
)


def to_submission(result: Result, realm: str, tasks: int = 0) -> SubmitResult:
    """Classify qsub's response. The message leaves out the usage text that follows an error.

    `tasks` is the size of the native array, if one was submitted.
    """
    error = result.stderr.partition("usage: ")[0] or result.stderr
    ids = [line for line in result.stdout.splitlines() if "[]" in line or not tasks]
    return classify_submission(
        result,
        (*_array_rules(tasks), *_SUBMIT_RULES) if tasks else _SUBMIT_RULES,
        printed_ids=[Accepted(id_, realm) for id_ in ids if is_full_id(id_)],
        if_no_id="qsub gave no job id",
        message=replace(result, stderr=error).complaint,
    )


def _array_rules(tasks: int) -> Sequence[SubmitRule]:
    """Return the rules for a refusal that smaller arrays, or single jobs, may not meet."""
    return (
        SubmitRule(partial(TryLater, max_tasks=tasks // 2), stderr=r"^qsub: Array job exceeds"),
        # A site's hook refuses arrays, or a release before 2021 does not know their limit.
        SubmitRule(
            partial(TryLater, max_tasks=1),
            statuses=_REJECTION_STATUSES,
            message=r"(?i)array|subjob|Undefined attribute",
        ),
    )


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that qhold, qrls or qdel could not act on. Each error line ends in an id."""
    lines = ((line.rpartition(" ")[2], line) for line in result.stderr.splitlines())
    return failures_from_error_lines(result, native_ids, lines, _ACTION_ERRORS)
