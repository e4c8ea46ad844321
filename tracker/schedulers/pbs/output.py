"""Reads what qselect and `qstat -f` print, as JSON or as text, into the same attributes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.commands import unreadable
from tracker.system.shell import Result

ID = r"[0-9]{1,12}(?:\[[0-9]*\])?(?:\.[A-Za-z0-9][A-Za-z0-9_.:-]*)?"
"""`7.server`, an array `7[].server` or its subjob `7[1].server`. People leave out the server."""

Attributes = dict[str, str]
"""A job's, by names such as `job_state`, `Resource_List.walltime` and `Variable_List.HOME`."""

_HEADING = re.compile(rf"(?:\A\s*|\n\n+)Job Id: ({ID})$", re.MULTILINE)
_ATTRIBUTE = re.compile(r"^    ([\w.-]+) = (.*)$", re.MULTILINE)
_VARIABLE = re.compile(r"([^,=]+)=((?:\\.|[^,\\])*)")
_ESCAPE = re.compile(r"""\\([,'"\\])""")
_GONE = re.compile(rf"qstat: (?:Unknown Job Id ({ID})|({ID}) Job has finished, use -x .*)")
_GONE_STATUSES = (35, 153)
_NO_HISTORY = "qstat: PBS is not configured to maintain job history"


class NoHistoryError(QueryFailedError):
    """The server refused `-x`, and so said nothing of live jobs either."""


@dataclass(frozen=True, slots=True)
class Reply:
    jobs: dict[str, Attributes]
    gone: Sequence[str] = ()
    """The ids that qstat called unknown, or finished."""

    def unanswered(self, native_ids: Iterable[str]) -> list[str]:
        """Those of which it said nothing. That they are gone is only one of the possibilities."""
        named = [*self.jobs, *self.gone]
        answered = {_shortened(id_, dots) for id_ in named for dots in (0, 1)}
        return [id_ for id_ in native_ids if _shortened(id_, dots=1) not in answered]


def is_full_id(text: str) -> bool:
    """Return whether the text is an id with its server, as the commands print it."""
    return "." in text and re.fullmatch(ID, text) is not None


def parse_qselect(result: Result) -> list[str]:
    if result.status or result.stderr.strip():
        raise QueryFailedError(result.complaint)
    native_ids = result.stdout.split()
    if not all(map(is_full_id, native_ids)):
        raise unreadable("qselect", result.stdout)
    return native_ids


def parse_json(result: Result) -> Reply:
    """Says nothing of any job where text may do better.

    An old qstat does not know the flags, and a newer one prints invalid JSON for some jobs.
    """
    if "usage:" in result.stderr:
        return Reply({})
    gone = _gone_ids(result)
    try:
        # A name such as 1e3 is printed as a number.
        document = json.loads(result.stdout, strict=False, parse_int=str, parse_float=str)
        jobs = {id_: dict(_flattened(job)) for id_, job in document.get("Jobs", {}).items()}
    except (ValueError, AttributeError):
        jobs = {}
    return Reply(_complete_jobs(jobs), gone)


def parse_text(result: Result) -> Reply:
    gone, text = _gone_ids(result), result.stdout
    before, *pieces = _HEADING.split(text)
    if before.strip() or (pieces and not text.endswith("\n\n")):  # It may have been cut short.
        raise unreadable("qstat", before.strip() or text[-200:])
    jobs: dict[str, Attributes] = {}
    for native_id, block in zip(pieces[::2], pieces[1::2], strict=True):
        jobs.setdefault(native_id, _attributes(block))
    return Reply(_complete_jobs(jobs), gone)


def _gone_ids(result: Result) -> list[str]:
    """qstat carries on past an id that it has no job for. Any other remark spoils its answer."""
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
    """A variable's lines may look like attributes, but they come after those that matter most."""
    found: Attributes = {}
    for name, value in _ATTRIBUTE.findall(block.replace("\n\t", "")):
        found.setdefault(name, value)
    found.update(_variables(_VARIABLE.findall(found.pop("Variable_List", ""))))
    return found


def _variables(pairs: Iterable[tuple[str, object]]) -> Iterator[tuple[str, str]]:
    """qsub's own escapes are still there, even in JSON."""
    for name, value in pairs:
        yield f"Variable_List.{name}", _ESCAPE.sub(r"\1", str(value))


def _complete_jobs(jobs: dict[str, Attributes]) -> dict[str, Attributes]:
    return {id_: job for id_, job in jobs.items() if "job_state" in job and "Job_Owner" in job}


def _shortened(native_id: str, dots: int) -> str:
    return ".".join(native_id.split(".")[: dots + 1])
