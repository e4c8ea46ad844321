"""Reads what qsub, qhold, qrls and qdel say to a request."""

import re
from collections.abc import Sequence

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.system.shell import Result

_ID = re.compile(r"^(\d{1,10})(?: .*)?$", re.MULTILINE | re.ASCII)
_VERDICT = re.compile(r"""<Fault \d{4}: u?(['"])(.*)\1>""")
"""Cobalt numbers its own errors from 1000. Fault 1 is a crash, perhaps after it took the job."""
_PASSING = re.compile(r"The limit of .* has been reached|The '.*' queue is (draining|dead)")
_NOT_CONNECTED = re.compile(r"^component error: Failed to connect", re.MULTILINE)
_BY_QSUB = re.compile(
    r"^(\S+: error: |node count out of|invalid time spec|Improperly formatted|Invalid geometry"
    r"|Filter .* failed$|(command|file) .* (not found|is not executable)|directory .* does not)",
    re.MULTILINE,
)
_LOST_TOUCH = re.compile(
    r"component|connect|timed out|errno|socket|ssl|fault|protocol|exception", re.IGNORECASE
)
_NOT_DONE = re.compile(
    r"^ +(job (\d+) (?:not found|has already completed|is already active|encountered).*)$",
    re.MULTILINE,
)
_PENDING_HOLD = re.compile(r"^ +(?:job )?(\d+) (?:\(pending\)|already has a pending)", re.MULTILINE)


def to_submission(result: Result) -> SubmitResult:
    """Whatever is not recognised is unclear, which is always safe: a poll settles it."""
    said = result.complaint
    if result.status == 0:
        ids = _ID.findall(result.stdout)
        return Accepted(ids[0]) if len(ids) == 1 else Unclear(f"qsub gave no job id: {said}", True)
    if verdict := _VERDICT.search(result.stderr):
        problems = [problem for problem in verdict[2].split("\\n") if problem]
        will_pass = problems and all(map(_PASSING.fullmatch, problems))
        return (TryLater if will_pass else Rejected)("; ".join(problems) or said)
    if _NOT_CONNECTED.search(result.stderr):
        return TryLater(said, outage=True)
    if result.status in (1, 2) and _BY_QSUB.search(result.stderr):
        return Rejected(said)
    return Unclear(said, like_a_refusal=0 < result.status < 126 and not _LOST_TOUCH.search(said))


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """qhold and qrls exit with 0 whatever they could not do, and name those jobs on stdout."""
    failed = result.status or result.stderr.strip()
    refusals = dict.fromkeys(native_ids if failed else (), ActionFailure(result.complaint))
    named = {id_: ActionFailure(line) for line, id_ in _NOT_DONE.findall(result.stdout)}
    return refusals | {id_: named[id_] for id_ in native_ids if id_ in named}


def pending_holds(result: Result) -> list[str]:
    """The jobs that qhold found running, and has marked to be held once they are preempted."""
    return _PENDING_HOLD.findall(result.stdout)
