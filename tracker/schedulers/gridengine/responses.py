"""This module reads the responses of qsub, qhold, qrls and qdel."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tracker.core.arrays import of_task, whole_of
from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.responses import OUTAGE, ActionErrors, SubmitRule, classify_submission
from tracker.system.shell import Result

_NOT_SENT = (
    r"got select error \(Connection refused\)|unable to contact qmaster|cannot reach qmaster"
    r"|Please set the environment variable SGE_ROOT|cell directory .* doesn't exist"
)
_CONNECTION_LOST = r"(?i)unable to send message|commlib|failed receiving|gdi request|timed? ?out"
_TRY_AGAIN_STATUS = 25
"""qsub exits with this if a limit is reached, or the site's script asks for another try later."""
_REFUSAL = (
    r"(?i)rejected|denied|unknown (resource|queue|option)|no suitable queues|invalid|not allowed"
    r"|is not an? \w+ value|does not exist|non requestable"
)
_SUBMIT_RULES = (
    SubmitRule(OUTAGE, stderr=_NOT_SENT),
    # A master that hangs gives the same words as one that is down, but may have taken the job.
    SubmitRule(Unclear, stderr=_CONNECTION_LOST),
    SubmitRule(TryLater, statuses=[_TRY_AGAIN_STATUS]),
    SubmitRule(TryLater, stderr=r"jobs are allowed per (user|cluster)"),
    SubmitRule(Rejected, statuses=range(1, 126), stderr=rf"{_REFUSAL}|^qsub: "),
)
_ACTION_ERRORS = ActionErrors(
    not_sent=_NOT_SENT,
    connection_lost=_CONNECTION_LOST,
    final=r"necessary permissions|must be (manager|operator)|not (the )?owner",
)
_DONE = re.compile(r"modified hold of|has (deleted|registered the) job|is already in deletion")
_JOB = re.compile(r"""\b(?:job|task)s? "?(\d+)"?(?:(?:\.| task ")(\d+)\b(?!-))?""")


def to_submission(result: Result, *, is_array: bool) -> SubmitResult:
    """Classify qsub's response, which for an array has the range after the id."""
    shape = r"(\d+)\.\d+-\d+:\d+" if is_array else r"(\d+)"
    lines = (re.fullmatch(shape, line.strip(), re.ASCII) for line in result.stdout.splitlines())
    return classify_submission(
        result,
        _SUBMIT_RULES,
        printed_ids=[Accepted(match[1]) for match in lines if match],
        if_no_id="qsub gave no job id" if is_array else "qsub gave no id of a single job",
        message=replace(result, stderr=result.stderr.removesuffix("Exiting.\n")).complaint,
    )


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that qhold, qrls or qdel could not act on.

    They continue past such a job, and print their successes and failures to the same stream.
    """
    if result.status == 0:
        return {}
    lines = [line for line in f"{result.stdout}\n{result.stderr}".splitlines() if line.strip()]
    named = {}
    for line in lines:
        if not _DONE.search(line) and (job := _JOB.search(line)):
            named[of_task(job[1], int(job[2]) if job[2] else None)] = _ACTION_ERRORS.about_job(line)
    if named:
        each = ((id_, named.get(id_) or named.get(whole_of(id_))) for id_ in native_ids)
        return {id_: failure for id_, failure in each if failure}
    # If a node is down, qdel registers the deletion and still fails.
    if any(map(_DONE.search, lines)):
        return dict.fromkeys(native_ids, ActionFailure(result.complaint))
    whole = replace(result, stderr="\n".join(lines))
    return dict.fromkeys(native_ids, _ACTION_ERRORS.about_command(whole))
