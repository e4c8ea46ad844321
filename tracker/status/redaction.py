"""This module cuts a message down to the part that is safe to show to other people.

A message from a scheduler, a service or a command may quote a script, a variable or a log, and no
list of dangerous text could be complete. Only phrases that are known to be harmless are kept.
"""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import PurePath

from tracker.config import WebSettings
from tracker.core.command_line import HIDDEN, suggests_a_secret
from tracker.core.public import Job
from tracker.core.records import START_FAILURES

_STATE = re.compile(
    r"[A-Z][A-Z_]{0,19}(?: \([A-Za-z]{1,40}\))?|[a-z]{1,12}|Idle|Running|Held|Suspended|Removed"
)
"""This matches a scheduler's state word and its reason code, such as `PENDING (Priority)`."""

_DURATION = r"[\d.]{1,6}[smhd](?:\d\d[smh])?"
_AMOUNT = rf"(?:\d{{1,10}}[MG]|{_DURATION})"
_PHRASES = (
    # The tracker writes these phrases.
    rf"gave no answer within {_DURATION}",
    rf"ran past its time limit of {_DURATION}",
    r"(?:stopped at|removed at|at) (?:its|the) time limit",
    r"(?:exited|ended|failed|failed softly) with (?:status |signal )?\d{1,3}",
    r"(?:exit|exit code|killed by signal) \d{1,3}",
    r"answered [1-5]\d\d",
    r"could not (?:be started|start)",
    r"not on PATH|missing or not executable",
    r"printed something unexpected|did not answer in JSON",
    r"gone from the scheduler(?:, with no record of how it ended| after the cancel)",
    r"no (?:line of output|file) matches",
    r"submitted again by (?:replay|rerun)|a run between two polls|it had no effect",
    r"a job that it needs is run again|the (?:memory|time limit) was not raised",
    rf"the (?:memory|time limit) was raised from {_AMOUNT} to {_AMOUNT}",
    r"(?:cancelling|could not cancel) the orphan submission",
    r"requeued after it had (?:finished|ended as (?:failed|cancelled))",
    r"the tracker failed|cannot set the job up|cannot read its (?:exit file|log)",
    r"host key verification failed|has dropped|was cut|tracker connect",
    r"waiting for a dependency|JobLaunchFailure",
    r"can the node reach the directory and the output file",
    r"it needed job \d{1,19}, which ended as (?:failed|cancelled)",
    *START_FAILURES.values(),
    r"the job ended as (?:success|failure|failed|cancell?ed|timed_out|skipped|neutral)",
    r"no job waits for this runner|its runner took|gets no more runners|the runner is too old",
    r"the runner (?:could not be registered|was not registered|got no CI job|exited)",
    # The operating system writes these.
    r"connection (?:refused|reset|timed out)|no route to host|network is unreachable",
    r"name or service not known|temporary failure in name resolution|certificate verify failed",
    r"permission denied|no such file or directory|no space left on device|disk quota exceeded",
    r"input/output error|stale file handle|not a regular file",
    # The schedulers write these.
    r"unable to contact slurm controller|socket timed out|problem talking to the database",
    r"invalid (?:partition|account|qos|generic resource)|unknown (?:queue|resource)",
    r"requested (?:node configuration is not available|time limit is invalid)",
    r"job violates (?:accounting/QOS policy|queue and/or server resource limits)",
    r"(?:cannot|failed to) connect",
)
_PHRASE = re.compile(rf"\b(?:{'|'.join(_PHRASES)})\b", re.ASCII | re.IGNORECASE)
_MAX_PHRASES = 3
_QUOTED_CHECK_PATTERN = re.compile(r"(?<= matches) '.*", re.DOTALL)
"""This matches the pattern that a failed result check quotes.

The pattern describes what did not happen, so a known phrase inside it would mislead.
"""
_MISSING_FILE = re.compile(r"(?:^|; )no file matches '(.*?)'(?=; no file matches '|$)")
_MISSING_LINE = "no line of output matches"


def redact(message: str | None) -> str | None:
    """Return the known phrases in a message, or None if it has none. A state word is kept whole."""
    if message is None or _STATE.fullmatch(message):
        return message
    phrases = _PHRASE.findall(_QUOTED_CHECK_PATTERN.sub("", message))
    return "; ".join([*dict.fromkeys(phrases)][:_MAX_PHRASES]) or None


def for_page(settings: WebSettings, job: Job) -> Callable[[str | None], str | None]:
    """Return a function that cuts a message about a job down to what the status page may show."""
    if settings.show_logs:  # A message gives away no more than the job's output does.
        return lambda message: message
    return partial(_redact_but_name_files, job.parameters)


def hide_secrets_among(tables: Collection[dict[str, str]]) -> None:
    """Replace the value of each parameter whose name suggests a secret."""
    for name in filter(suggests_a_secret, set().union(*tables)):
        for table in tables:
            if name in table:
                table[name] = HIDDEN


def _redact_but_name_files(parameters: Mapping[str, str], message: str | None) -> str | None:
    """Redact a message, but say which `--require-file` it is about."""
    shown = redact(message)
    if not (message and shown and shown.endswith(" matches")):
        return shown
    lines = [f"{_MISSING_LINE} its --require-line"] if _MISSING_LINE in shown else []
    names = (_with_placeholders(glob, parameters) for glob in _MISSING_FILE.findall(message))
    files = (f".../{PurePath(name).name}" if name.startswith("/") else name for name in names)
    return "; ".join([*lines, *(f"no file matches '{name}'" for name in files)]) or shown


def _with_placeholders(text: str, parameters: Mapping[str, str]) -> str:
    """Put each parameter's placeholder back wherever the text has its value."""
    names = {value: name for name, value in parameters.items() if value}
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda match: f"{{{names[match[0]]}}}", text) if names else text
