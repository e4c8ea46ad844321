"""This module reads the responses of sbatch, scontrol and scancel."""

import re
from collections.abc import Sequence

from tracker.core.records import Accepted, Rejected, SubmitResult, TryLater, Unclear
from tracker.schedulers.base import ActionFailure
from tracker.schedulers.responses import (
    OUTAGE,
    ActionErrors,
    SubmitRule,
    classify_submission,
    failures_from_error_lines,
)
from tracker.system.shell import Result

WARNING = (
    r"\w+: (warning: |error: (Ignoring |Translating obsolete |.*( is defunct| has been removed"
    r"| (is |are )?(deprecated|no longer (supported|valid|used))|[, ] ?ignor(ed|ing it)\b"
    r"| specified more than once, latest value used|If not using pam_slurm_adopt)))"
)
"""These messages leave a query's output good. The errors among them are about slurm.conf."""

_ID = re.compile(r"^(\d{1,10})(?:;([\w.-]+))?$", re.MULTILINE | re.ASCII)
_SERVER_ERROR = re.compile(r"Batch job submission failed: (.*)")
"""This pattern finds the controller's error, which never contains text that the user wrote."""
_NOT_TAKEN = (
    r"(?i:connect failure|standby|submissions disabled|MaxJobCount|rate limit|try again|retry"
    r"|temporarily unavailable|are busy|partition not available|I/O error writing)"
)
_CONNECTION_LOST = (
    r"(?i)timed out|contact|connect|communication|zero bytes|transport|protocol|authenticat"
    r"|credential|unexpected message|message (send|receive|size)|header lengths|broken pipe"
    r"|network|route to"
)
_NOT_SET_UP = (
    r"configuration (source|file)|DNS SRV|Problem talking to the database|persistent connection"
    r"|failed to initialize|[Mm]unge"
)
_SUBMIT_RULES = (
    SubmitRule(TryLater, server_error="", stderr=r"error: (QOS|Assoc|Max)\w*Submit\w*"),
    # A partition that takes no jobs is not an outage, because the other partitions may.
    SubmitRule(TryLater, server_error=rf"^(?=.*partition).*{_NOT_TAKEN}"),
    SubmitRule(OUTAGE, server_error=_NOT_TAKEN),
    SubmitRule(Unclear, server_error=_CONNECTION_LOST),
    SubmitRule(Rejected, server_error=""),
    SubmitRule(OUTAGE, statuses=(1,), stderr=_NOT_SET_UP),
    # sbatch gave up before it asked the controller. Other text may come from a site's own script.
    SubmitRule(Rejected, statuses=(1, 255), stderr=r"^\S*sbatch: "),
    SubmitRule(Unclear, message=_CONNECTION_LOST),
)
_ACTION_ERRORS = ActionErrors(
    not_sent=r"connect failure|standby|configuration (source|file)|Munge encode failed",
    connection_lost=_CONNECTION_LOST,
    final="permission denied",
)
_LINE_ABOUT_A_JOB = re.compile(r"^.*\bjob (?:id )?(\d+(?:_\d+)?)\b.*$", re.MULTILINE)


def to_submission(result: Result) -> SubmitResult:
    """Classify the response of `sbatch --parsable`, which prints `id` or `id;cluster`."""
    error = _SERVER_ERROR.search(result.stderr)
    return classify_submission(
        result,
        _SUBMIT_RULES,
        printed_ids=[Accepted(id_, cluster) for id_, cluster in _ID.findall(result.stdout)],
        if_no_id="sbatch gave no job id",
        server_error=error[1] if error else None,
    )


def to_action(result: Result, native_ids: Sequence[str]) -> dict[str, ActionFailure]:
    """Return the jobs that scontrol or scancel could not act on, each with its failure."""
    lines = ((line[1], line[0]) for line in _LINE_ABOUT_A_JOB.finditer(result.stderr))
    return failures_from_error_lines(result, native_ids, lines, _ACTION_ERRORS)


def release_in(version: str) -> tuple[int, int]:
    """Return the release that `--version` printed, such as (23, 2), or (0, 0) if there is none."""
    release = re.search(r"(\d+)\.(\d+)\.", version)
    return (int(release[1]), int(release[2])) if release else (0, 0)


def _array_limits(config: str) -> tuple[re.Match[str] | None, re.Match[str] | None]:
    size = re.search(r"^MaxArraySize\s*= (\d+)", config, re.MULTILINE)
    return size, re.search(r"max_array_tasks=(\d+)", config)


def largest_array(config: str) -> int | None:
    """Return the lower of the limits on an array in the output of `scontrol show config`."""
    return min((int(limit[1]) for limit in _array_limits(config) if limit), default=None)


def describe_array_limit(config: str) -> str:
    """Name the limits on an array, as far as the output of `scontrol show config` has them."""
    size, tasks = _array_limits(config)
    value = f" of {size[1]}" if size else ""
    second_limit = f", and the site has {tasks[0]}" if tasks else ""
    return f" (each index must be below Slurm's MaxArraySize{value}{second_limit})"
