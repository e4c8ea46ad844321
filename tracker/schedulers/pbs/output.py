"""This module parses the output of qselect and `qstat -f`.

qstat's JSON and text forms give the same attributes.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.commands import unreadable
from tracker.system.shell import Result

ID = r"[0-9]{1,12}(?:\[[0-9]*\])?(?:\.[A-Za-z0-9][A-Za-z0-9_.:-]*)?"
"""This pattern matches a job `7.server`, an array `7[].server` and a subjob `7[1].server`.

The server is optional, because people leave it out.
"""

Attributes = dict[str, str]
"""A job's attributes have flat names.

Examples are `job_state`, `Resource_List.walltime` and `Variable_List.HOME`.
"""

_HEADING = re.compile(rf"(?:\A\s*|\n\n+)Job Id: ({ID})$", re.MULTILINE)
_ATTRIBUTE = re.compile(r"^    ([\w.-]+) = (.*)$", re.MULTILINE)
_VARIABLE = re.compile(r"([^,=]+)=((?:\\.|[^,\\])*)")
_ESCAPE = re.compile(r"""\\([,'"\\])""")
_GONE = re.compile(rf"qstat: (?:Unknown Job Id ({ID})|({ID}) Job has finished, use -x .*)")
_GONE_STATUSES = (35, 153)
_NO_HISTORY = "qstat: PBS is not configured to maintain job history"


class NoHistoryError(QueryFailedError):
    """The server keeps no history and refused `-x`, so it said nothing about live jobs either."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A `Reply` holds what one call of qstat said about the jobs that it was asked for."""

    jobs: dict[str, Attributes]
    gone: Sequence[str] = ()
    """qstat called the jobs with these ids unknown or finished."""

    def unanswered(self, native_ids: Iterable[str]) -> list[str]:
        """Return the ids that qstat said nothing about. Those jobs are not necessarily gone."""
        named = [*self.jobs, *self.gone]
        answered = {_shortened(id_, dots) for id_ in named for dots in (0, 1)}
        return [id_ for id_ in native_ids if _shortened(id_, dots=1) not in answered]


def is_full_id(text: str) -> bool:
    """Return whether the text is an id with its server, as the commands print it."""
    return "." in text and re.fullmatch(ID, text) is not None


def parse_qselect(result: Result) -> list[str]:
    """Return the ids that qselect printed. Raise `QueryFailedError` if it printed anything else."""
    if result.status or result.stderr.strip():
        raise QueryFailedError(result.complaint)
    native_ids = result.stdout.split()
    if not all(map(is_full_id, native_ids)):
        raise unreadable("qselect", result.stdout)
    return native_ids


def parse_json(result: Result) -> Reply:
    """Parse the output of `qstat -f -F json`.

    If that cannot be read, the reply has no jobs, so that the caller asks again for text. An old
    qstat does not know the flags, and a newer one prints invalid JSON for some jobs.
    """
    if "usage:" in result.stderr:
        return Reply({})
    gone = _gone_ids(result)
    try:
        # qstat prints a name such as 1e3 as a number, so numbers are kept as text.
        document = json.loads(result.stdout, strict=False, parse_int=str, parse_float=str)
        jobs = {id_: dict(_flattened(job)) for id_, job in document.get("Jobs", {}).items()}
    except (ValueError, AttributeError):
        jobs = {}
    return Reply(_complete_jobs(jobs), gone)


def parse_text(result: Result) -> Reply:
    """Parse the text output of `qstat -f`. Raise `QueryFailedError` if it is malformed."""
    gone, text = _gone_ids(result), result.stdout
    before, *pieces = _HEADING.split(text)
    # Output that does not end in an empty line may have been cut short.
    if before.strip() or (pieces and not text.endswith("\n\n")):
        raise unreadable("qstat", before.strip() or text[-200:])
    jobs: dict[str, Attributes] = {}
    for native_id, block in zip(pieces[::2], pieces[1::2], strict=True):
        jobs.setdefault(native_id, _attributes(block))
    return Reply(_complete_jobs(jobs), gone)


def _gone_ids(result: Result) -> list[str]:
    """Return the ids that qstat called unknown or finished, after which it continues.

    Raise `QueryFailedError` for any other error, because the output may then be incomplete.
    """
    if _NO_HISTORY in result.stderr:
        raise NoHistoryError(result.complaint)
    messages = [_GONE.fullmatch(line) for line in result.stderr.splitlines() if line.strip()]
    if not all(messages) or result.status not in (_GONE_STATUSES if messages else (0,)):
        raise QueryFailedError(result.complaint)
    return [message[1] or message[2] for message in messages if message]


def _flattened(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in job.items():
        if name == "Variable_List":
            yield from _variables(value.items())
        elif isinstance(value, dict):
            yield from ((f"{name}.{key}", str(inner)) for key, inner in value.items())
        else:
            yield name, str(value)


def _attributes(block: str) -> Attributes:
    """Parse one job's block of text.

    The first value of a name counts: the lines of a variable's value may look like attributes, but
    they come after the attributes that matter most.
    """
    found: Attributes = {}
    for name, value in _ATTRIBUTE.findall(block.replace("\n\t", "")):
        found.setdefault(name, value)
    found.update(_variables(_VARIABLE.findall(found.pop("Variable_List", ""))))
    return found


def _variables(pairs: Iterable[tuple[str, object]]) -> Iterator[tuple[str, str]]:
    """Yield each variable as an attribute, without qsub's escapes, which remain even in JSON."""
    for name, value in pairs:
        yield f"Variable_List.{name}", _ESCAPE.sub(r"\1", str(value))


def _complete_jobs(jobs: dict[str, Attributes]) -> dict[str, Attributes]:
    return {id_: job for id_, job in jobs.items() if "job_state" in job and "Job_Owner" in job}


def _shortened(native_id: str, dots: int) -> str:
    return ".".join(native_id.split(".")[: dots + 1])
