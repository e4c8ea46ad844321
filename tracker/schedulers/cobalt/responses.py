"""This module reads the responses of qsub, qhold, qrls and qdel."""

import re
from collections.abc import Sequence

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.responses import (
    OUTAGE,
    ActionErrors,
    SubmitRule,
    classify_submission,
    failures_by_id,
)
from tracker.system.shell import Result

_ID = re.compile(r"^(\d{1,10})(?: .*)?$", re.MULTILINE | re.ASCII)
_SERVER_ERROR = re.compile(r"""<Fault \d{4}: u?(['"])(.*)\1>""")
"""Cobalt numbers its own errors from 1000. Fault 1 is a crash, perhaps after it took the job."""
_TEMPORARY_PROBLEM = r"The limit of .* has been reached|The '.*' queue is (draining|dead)"
_INVALID_ARGUMENTS = (
    r"^(\S+: error: |node count out of|invalid time spec|Improperly formatted|Invalid geometry"
    r"|Filter .* failed$|(command|file) .* (not found|is not executable)|directory .* does not)"
)
_CONNECTION_LOST = r"(?i)component|connect|timed out|errno|socket|ssl|fault|protocol|exception"
_NOT_SENT = r"^component error: Failed to connect"
_SUBMIT_RULES = (
    # The server's error has a line for each problem. One permanent problem rejects the job.
    SubmitRule(Rejected, server_error=rf"^(?!({_TEMPORARY_PROBLEM})$)"),
    SubmitRule(TryLater, server_error=""),
    SubmitRule(OUTAGE, stderr=_NOT_SENT),
    SubmitRule(Rejected, statuses=(1, 2), stderr=_INVALID_ARGUMENTS),
    SubmitRule(Unclear, message=_CONNECTION_LOST),
)
_ACTION_ERRORS = ActionErrors(not_sent=_NOT_SENT, connection_lost=_CONNECTION_LOST)
_NOT_DELETED = ActionFailure("qdel found no such job of yours", had_no_effect=True)
_NOT_DONE = re.compile(
    r"^ +(job (\d+) (?:not found|has already completed|is already active|encountered).*)$",
    re.MULTILINE,
)
_PENDING_HOLD = re.compile(r"^ +(?:job )?(\d+) (?:\(pending\)|already has a pending)", re.MULTILINE)


def to_submission(result: Result) -> SubmitResult:
    """Classify qsub's response. If the server listed problems, they become the message."""
    error = _SERVER_ERROR.search(result.stderr) if result.status else None
    problems = list(filter(None, error[2].split("\\n"))) if error else []
    return classify_submission(
        result,
        _SUBMIT_RULES,
        printed_ids=[Accepted(id_) for id_ in _ID.findall(result.stdout)],
        if_no_id="qsub gave no job id",
        message="; ".join(problems),
        server_error="\n".join(problems) if error else None,
    )


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that qhold, qrls or qdel could not act on, each with its failure.

    qhold and qrls exit with 0 even if they could not act on a job, and name that job on stdout.
    """
    named = {id_: _ACTION_ERRORS.about_job(line) for line, id_ in _NOT_DONE.findall(result.stdout)}
    has_failed = result.status or result.stderr.strip()
    others = _ACTION_ERRORS.about_command(result) if has_failed else None
    return failures_by_id(native_ids, named, others=others)


def not_deleted(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that a successful qdel passed over. It lists only those that it deleted."""
    deleted = set(result.stdout.split())
    return {id_: _NOT_DELETED for id_ in native_ids if id_ not in deleted}


def pending_holds(result: Result) -> list[str]:
    """Return the jobs that qhold found running, and marked to be held once they are preempted."""
    return _PENDING_HOLD.findall(result.stdout)
