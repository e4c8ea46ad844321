"""Reads what condor_submit, condor_rm, condor_hold and condor_release say to a request."""

import re
from collections.abc import Sequence

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.system.shell import Result

_ID = re.compile(r"^(\d{1,10}\.\d{1,10}) - \1$", re.MULTILINE | re.ASCII)
_QUOTA = re.compile(r"^Number of submitted jobs would exceed MAX_JOBS_(SUBM|PER_OWNER)", re.M)
_NOT_ASKED = re.compile(
    r"^ERROR: (Can't find address of|Failed to connect to (local )?queue manager)"
    r"|^Neither the environment variable CONDOR_CONFIG",
    re.MULTILINE,
)
_CUT_OFF = re.compile(
    r"^ERROR: Failed (to (commit job|create (cluster|proc)|queue job|set )|submission for job)",
    re.MULTILINE,
)
_GIVES_A_CAUSE = re.compile(r"^ERROR: (?!Failed |.*(CEDAR|SECMAN|AUTHENTICATE))", re.MULTILINE)

_RESULT = re.compile(r"^job_(\d+)_(\d+) = (\d+)$", re.MULTILINE)
_REFUSALS = {
    "0": ActionFailure("the schedd could not do it"),
    "5": ActionFailure("permission denied", final=True),
}
"""The other results are done, not found and in another state, which the next poll explains."""


def to_submission(result: Result) -> SubmitResult:
    """Whatever is not recognised is unclear, which is always safe: a poll settles it."""
    said, errors = result.complaint, result.stderr
    if result.status == 0:
        ids = _ID.findall(result.stdout)
        return Accepted(ids[0]) if len(ids) == 1 else Unclear(f"no job id was given: {said}", True)
    if _QUOTA.search(errors):
        return TryLater(said)
    if _NOT_ASKED.search(errors):
        return TryLater(said, outage=True)
    if _CUT_OFF.search(errors) and not _GIVES_A_CAUSE.search(errors):
        return Unclear(said)  # The schedd may have gone away, even after it had committed.
    if result.status == 1 and re.search(r"\bERROR\b", errors):
        return Rejected(said)
    return Unclear(said, like_a_refusal=0 < result.status < 126)


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """From `-long`. The exit status says only whether it worked for any job."""
    if "ActionResult = " not in result.stdout:
        return dict.fromkeys(native_ids, ActionFailure(result.complaint))
    codes = {f"{cluster}.{proc}": code for cluster, proc, code in _RESULT.findall(result.stdout)}
    return {id_: _REFUSALS[codes[id_]] for id_ in native_ids if codes.get(id_) in _REFUSALS}
