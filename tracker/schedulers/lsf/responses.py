"""This module reads the responses of bsub, bstop, bresume and bkill."""

import re
from collections.abc import Sequence
from functools import partial

from tracker.core.arrays import of_task, whole_of
from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.responses import OUTAGE, ActionErrors, SubmitRule, classify_submission
from tracker.system.shell import Result

WAITING = (
    r"Please wait \.\.\.|still trying|concurrent query limit exceeded|[Rr]etrying in \d+ second"
)
"""A command prints such lines while it tries again. A good answer may follow them."""

_NOT_SENT = (
    r"Connection refused by server|Request from non-LSF host rejected"
    r"|(Unable to|Cannot) open (file )?\S*lsf\.conf"
)
_CONNECTION_LOST = (
    rf"{WAITING}|LSF is down|Cannot connect to LSF|not responding|(?i:timed? ?out)"
    r"|Failed in an LSF library call|Internal library error|XDR|End of file|I/O"
)
_REFUSAL = (
    r"No such queue|Too many (processors|tasks)|Too few (processors|tasks)|Bad argument for option"
    r"|Error in \w+ section|duplicate section|cannot be used in the resource requirement"
    r"|Bad (resource requirement|job name|host name|project name|user group|time specification)"
    r"|User cannot use the queue|Cannot exceed queue's hard limit|[Dd]ependency condition"
    r"|No matching job found|Job array index error|[Ii]llegal option|invalid option"
)
_SUBMIT_RULES = (
    # Each of these lines stands for an earlier try, which may have arrived.
    SubmitRule(Unclear, stderr=WAITING),
    SubmitRule(OUTAGE, stderr=_NOT_SENT),
    # bsub adds "Job not submitted" to these words too, although the job may be in the queue.
    SubmitRule(Unclear, stderr=_CONNECTION_LOST),
    SubmitRule(TryLater, stderr=r"[Pp]ending job (slots )?threshold reached|Queue has been closed"),
    SubmitRule(Rejected, statuses=[255], stderr=rf"{_REFUSAL}|Request aborted by esub"),
)
_SUBMITTED = re.compile(r"^Job <([1-9][0-9]*)> is submitted to ", re.MULTILINE)
_ACTION_ERRORS = ActionErrors(
    not_sent=_NOT_SENT, connection_lost=_CONNECTION_LOST, final="[Pp]ermission denied"
)
_ABOUT_A_JOB = re.compile(
    r"^Job <([0-9]+)(?:\[([0-9,:-]{1,255})\])?>(?: is being .*|: (.*))", re.MULTILINE
)


def to_submission(result: Result, *, tasks: int = 0) -> SubmitResult:
    """Classify bsub's response. A site's esub may print other lines around it."""
    too_large = SubmitRule(partial(TryLater, max_tasks=tasks // 2), stderr="array index too large")
    return classify_submission(
        result,
        (*_SUBMIT_RULES, too_large),
        printed_ids=[Accepted(number) for number in _SUBMITTED.findall(result.stdout)],
        if_no_id="bsub gave no job id",
    )


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that bstop, bresume or bkill could not act on.

    They print a line about each job, and fail if there was one that they could not act on.
    """
    if result.status == 0:
        return {}
    answers: dict[str, ActionFailure | None] = {}
    for line in _ABOUT_A_JOB.finditer(f"{result.stdout}\n{result.stderr}"):
        number, indices, error = line.groups("")
        has_failed = bool(error) and "is in progress" not in error
        if "-" in indices:  # It may still have acted on some of these tasks.
            answers[number] = ActionFailure(line[0]) if has_failed else answers.get(number)
        else:
            about = of_task(number, int(indices) if indices.isdecimal() else None)
            answers[about] = _ACTION_ERRORS.about_job(line[0]) if has_failed else None
    unnamed = _ACTION_ERRORS.about_command(result)
    each = ((id_, answers.get(id_, answers.get(whole_of(id_), unnamed))) for id_ in native_ids)
    return {id_: failure for id_, failure in each if failure}
