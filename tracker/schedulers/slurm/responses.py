"""Reads what sbatch, scontrol and scancel say to a request."""

import re
from collections.abc import Sequence

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.system.shell import Result

_ID = re.compile(r"^(\d{1,10})(?:;([\w.-]+))?$", re.MULTILINE | re.ASCII)
_VERDICT = re.compile(r"Batch job submission failed: (.*)")
_QUOTA = re.compile(r"error: (QOS|Assoc|Max)\w*Submit\w*")

# These two are matched against the controller's verdict alone, which holds no text of the user's.
_NOT_TAKEN = re.compile(
    r"connect failure|standby|submissions disabled|MaxJobCount|rate limit|temporarily unavailable"
    r"|try again|retry|are busy|partition not available|I/O error writing",
    re.IGNORECASE,
)
_LOST_TOUCH = re.compile(
    r"timed out|contact|connect|communication|zero bytes|transport|protocol|authenticat|credential"
    r"|unexpected message|message (send|receive|size)|header lengths|broken pipe|network|route to",
    re.IGNORECASE,
)
_NOT_SET_UP = re.compile(
    r"configuration (source|file)|DNS SRV|Problem talking to the database|persistent connection"
    r"|failed to initialize|[Mm]unge"
)
_ABOUT_A_JOB = re.compile(r"^.*\bjob (?:id )?(\d+(?:_\d+)?)\b.*$", re.MULTILINE)


def to_submission(result: Result) -> SubmitResult:
    """Whatever is not recognised is unclear, which is always safe: a poll settles it."""
    said = result.complaint
    if result.status == 0:
        ids = _ID.findall(result.stdout)
        return (
            Accepted(*ids[0]) if len(ids) == 1 else Unclear(f"sbatch gave no job id: {said}", True)
        )
    if verdict := _VERDICT.search(result.stderr):
        if _QUOTA.search(result.stderr):
            return TryLater(said)
        if _NOT_TAKEN.search(verdict[1]):
            return TryLater(said, outage="partition" not in verdict[1])
        return Unclear(said) if _LOST_TOUCH.search(verdict[1]) else Rejected(said)
    if result.status == 1 and _NOT_SET_UP.search(result.stderr):
        return TryLater(said, outage=True)
    # It gave up before it had asked the controller. Anything else may be a site's wrapper talking.
    by_sbatch = re.search(r"^\S*sbatch: ", result.stderr, re.MULTILINE)
    if by_sbatch and result.status in (1, 255):
        return Rejected(said)
    return Unclear(said, like_a_refusal=0 < result.status < 126 and not _LOST_TOUCH.search(said))


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Both commands carry on past a job that they cannot act on, and name it."""
    if result.status == 0:
        return {}
    named = {
        line[1]: ActionFailure(line[0], final="permission denied" in line[0])
        for line in _ABOUT_A_JOB.finditer(result.stderr)
        if line[1] in native_ids
    }
    return named or dict.fromkeys(native_ids, ActionFailure(result.complaint))
