"""This module reads the responses of condor_submit, condor_rm, condor_hold and condor_release."""

import re
from collections.abc import Sequence
from functools import partial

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

ID_NUMBER = r"\d{1,10}"
"""This pattern matches a `ClusterId` or a `ProcId`, each of which is a 32-bit integer."""
_ID = re.compile(rf"^({ID_NUMBER}\.{ID_NUMBER}) - \1$", re.MULTILINE | re.ASCII)
_TOO_MANY_PROCS = r"^Number of submitted jobs would exceed MAX_JOBS_PER_SUBMISSION"
_QUOTA = r"^Number of submitted jobs would exceed MAX_JOBS_(SUBM|PER_OWNER)"
_NOT_SENT = (
    r"^ERROR: (Can't find address of|Failed to connect to (local )?queue manager)"
    r"|^Neither the environment variable CONDOR_CONFIG"
)
_FAILED_MIDWAY = (
    r"^ERROR: Failed (to (commit job|create (cluster|proc)|queue job|set )|submission for job)"
)
_CAUSE = r"^ERROR: (?!Failed |.*(CEDAR|SECMAN|AUTHENTICATE))"
_SUBMIT_RULES = (
    SubmitRule(TryLater, stderr=_QUOTA),
    SubmitRule(OUTAGE, stderr=_NOT_SENT),
    # If no cause is given, the schedd may have gone away, even after it had committed the job.
    SubmitRule(Unclear, stderr=_FAILED_MIDWAY, stderr_lacks=_CAUSE),
    SubmitRule(Rejected, statuses=(1,), stderr=r"\bERROR\b"),
)

_RESULT = re.compile(r"^job_(\d+)_(\d+) = (\d+)$", re.MULTILINE)
_FAILURES = {
    "0": ActionFailure("the schedd could not do it", had_no_effect=True),
    "2": ActionFailure("it is no longer in the queue", had_no_effect=True),
    "5": ActionFailure("permission denied", final=True, had_no_effect=True),
}
"""This table lists the result codes that are failures.

The other codes mean done and in another state, which the next poll explains.
"""
_ACTION_ERRORS = ActionErrors(
    # A command says only "(null)" if it cannot find the schedd's address.
    not_sent=r"^condor_\w+: \(null\)$|Can't find address|Failed to connect|CONDOR_CONFIG",
    connection_lost=r"DCSchedd|CEDAR|No result found|(?i:connect|timed out)",
)


def to_submission(result: Result, procs: int = 1) -> SubmitResult:
    """Classify the response of `condor_submit -terse`, which prints its first and last id.

    The id of a cluster with several procs is that of its first.
    """
    ids, rules = _ID.findall(result.stdout), list(_SUBMIT_RULES)
    if procs > 1:
        whole = rf"(?am)^({ID_NUMBER})\.0 - \1\.{procs - 1}$"
        ids = [f"{cluster}.0" for cluster in re.findall(whole, result.stdout)]
        rules.insert(0, SubmitRule(partial(TryLater, max_tasks=procs // 2), stderr=_TOO_MANY_PROCS))
    printed_ids = list(map(Accepted, ids))
    return classify_submission(
        result, rules, printed_ids=printed_ids, if_no_id="no job id was given"
    )


def is_about_spooling(message: str) -> bool:
    """Return whether condor_submit refused to hold a job because it has `-spool` or `-remote`."""
    return "when using -remote or -spool" in message


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that an action failed for, from the result codes that `-long` prints.

    The exit status is no help, because it says only whether the action worked for any job.
    """
    if "ActionResult = " not in result.stdout:
        return dict.fromkeys(native_ids, _ACTION_ERRORS.about_command(result))
    codes = {f"{cluster}.{proc}": code for cluster, proc, code in _RESULT.findall(result.stdout)}
    named = {id_: _FAILURES[code] for id_, code in codes.items() if code in _FAILURES}
    return failures_by_id(native_ids, named)
