"""Reads what qsub, qhold, qrls and qdel say to a request."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.pbs.output import is_id
from tracker.system.shell import Result

_NEVER_ASKED = re.compile(
    r"^qsub: (cannot connect to server|Failed to load configuration|unable to initialize security"
    r"|could not create/open tmp file)|^pbsconf error: ",
    re.MULTILINE,
)
_NO_ROOM = re.compile(
    r"^qsub: (Maximum number of jobs|would exceed|Queue is not enabled)", re.MULTILINE
)
_LOST_TOUCH = re.compile(
    r"timed? ?out|connect|communicat|protocol|end of (file|message)|authenticat|credential"
    r"|shut(ting )?down|system error|internal|Error \(\d+\) submitting",
    re.IGNORECASE,
)
_BAD_REQUESTS = (
    *(15001, 15054, 15139, 15229),  # The dependency.
    *(15002, 15003, 15014, 15144),  # An attribute.
    *(15018, 15022, 15037, 15039),  # The queue.
    *(15023, 15045, 15049),  # The user, group or account.
    *(15035, 15036, 15089, 15108, 15109, 15110, 15111, 15116),  # The resources.
    *(15136, 15169),  # A site's hook said no.
)
_USAGE = 2
_REJECTIONS = {_USAGE, *(number % 256 for number in _BAD_REQUESTS)}
"""qsub exits with the server's error number, which unlike its message holds no one's text."""
_HOPELESS = re.compile(r"Unauthorized Request|Invalid request")


def to_submission(result: Result, realm: str) -> SubmitResult:
    """Whatever is not recognised is unclear, which is always safe: a poll settles it."""
    said = replace(result, stderr=result.stderr.partition("usage: ")[0] or result.stderr).complaint
    if result.status == 0:
        ids = [line for line in result.stdout.splitlines() if is_id(line) and "." in line]
        if len(ids) == 1:
            return Accepted(ids[0], realm)
        return Unclear(f"qsub gave no job id: {said}", like_a_refusal=True)
    if _NEVER_ASKED.search(result.stderr):
        return TryLater(said, outage=True)
    if _NO_ROOM.search(result.stderr):
        return TryLater(said)
    by_qsub = re.search(r"^(usage: qsub|qsub: )", result.stderr, re.MULTILINE)
    if by_qsub and result.status in _REJECTIONS:
        return Rejected(said)
    answered = 0 < result.status < 126 or (by_qsub is not None and result.status > 0)
    return Unclear(said, like_a_refusal=answered and not _LOST_TOUCH.search(said))


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """They carry on past a job that they cannot act on, and end a line with its id."""
    if result.status == 0:
        return {}
    named = {
        native_id: ActionFailure(line, final=_HOPELESS.search(line) is not None)
        for line in result.stderr.splitlines()
        if (native_id := line.rpartition(" ")[2]) in native_ids
    }
    return named or dict.fromkeys(native_ids, ActionFailure(result.complaint))
