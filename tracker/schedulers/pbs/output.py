"""This module parses the output of qselect and `qstat -f`.

qstat's JSON and text forms give the same attributes.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_REFUSED = re.compile(
    r"qstat: (?:Unauthorized Request|Invalid request|Request invalid for state of job"
    rf"|illegally formed job identifier:) +({ID})"
)
_ABOUT_ONE_JOB = re.compile(rf"^(?:{_GONE.pattern}|{_REFUSED.pattern})\n", re.MULTILINE)
_ONE_JOB_STATUSES = (0, 1, 35, 153, 156, 159, 168)
"""qstat exits with its last error's number. A site's cache in front of it may use 0 or 1."""
_NO_HISTORY = "qstat: PBS is not configured to maintain job history"


class NoHistoryError(QueryFailedError):
    """The server keeps no history and refused `-x`, so it said nothing about live jobs either."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A `Reply` holds what one call of qstat said about the jobs that it was asked for."""

    jobs: dict[str, Attributes]
    gone: Sequence[str] = ()
    """qstat called the jobs with these ids unknown or finished."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """qstat would not describe the jobs with these ids, and gave these messages."""

    def unanswered(self, native_ids: Iterable[str]) -> list[str]:
        """Return the ids that qstat said nothing about. Those jobs are not necessarily gone."""
        named = [*self.jobs, *self.gone, *self.refused]
        answered = {_shortened(id_, dots) for id_ in named for dots in (0, 1)}
        return [id_ for id_ in native_ids if _shortened(id_, dots=1) not in answered]


def is_full_id(text: str) -> bool:
    """Return whether the text is an id with its server, as the commands print it."""
    return "." in text and re.fullmatch(ID, text) is not None


def parse_qselect(result: Result) -> list[str]:
    """Return the ids that qselect printed. Raise `QueryFailedError` if it printed anything else."""
    if result.status or result.stderr.strip():
        raise QueryFailedError(result.complaint)
    if not all(is_full_id(word[0]) for word in re.finditer(r"\S+", result.stdout)):
        raise unreadable("qselect", result.stdout)
    return result.stdout.split()


def parse_json(result: Result) -> Reply:
    """Parse the output of `qstat -f -F json`.

    If that cannot be read, the reply has no jobs, so that the caller asks again for text. An old
    qstat does not know the flags, and a newer one prints invalid JSON for some jobs.
    """
    if "usage:" in result.stderr:
        return Reply({})
    reply, text = _take_errors(result)
    try:
        # qstat prints a name such as 1e3 as a number, so numbers are kept as text.
        document = json.loads(text, strict=False, parse_int=str, parse_float=str)
        jobs = {id_: dict(_flattened(job)) for id_, job in document.get("Jobs", {}).items()}
    except (ValueError, AttributeError):
        jobs = {}
    return Reply(_complete_jobs(jobs), reply.gone)


def parse_text(result: Result) -> Reply:
    """Parse the text output of `qstat -f`. Raise `QueryFailedError` if it is malformed."""
    reply, text = _take_errors(result)
    before, *pieces = _HEADING.split(text)
    # Output that does not end in an empty line may have been cut short.
    if before.strip() or (pieces and not text.endswith("\n\n")):
        raise unreadable("qstat", before.strip() or text[-200:])
    jobs: dict[str, Attributes] = {}
    for native_id, block in zip(pieces[::2], pieces[1::2], strict=True):
        jobs.setdefault(native_id, _attributes(block))
    return replace(reply, jobs=_complete_jobs(jobs))


def parse_attribute(result: Result, name: str) -> str | None:
    """Return one attribute from the text of `qstat -Q -f` or `qstat -B -f`."""
    return _attributes(result.stdout).get(name)


def _take_errors(result: Result) -> tuple[Reply, str]:
    """Return qstat's errors about single jobs, after which it continues, and its other output.

    A site's cache may print such errors on stdout. Raise `QueryFailedError` for any other error,
    because the output may then be incomplete.
    """
    if _NO_HISTORY in result.stderr or result.stdout.startswith(_NO_HISTORY):
        raise NoHistoryError(result.complaint)
    lines = [line for line in result.stderr.splitlines() if line.strip()]
    lines += [match[0].strip() for match in _ABOUT_ONE_JOB.finditer(result.stdout)]
    gone = [match[1] or match[2] for line in lines if (match := _GONE.fullmatch(line))]
    refused = {match[1]: line for line in lines if (match := _REFUSED.fullmatch(line))}
    is_explained = all(_ABOUT_ONE_JOB.match(f"{line}\n") for line in lines)
    if not is_explained or result.status not in (_ONE_JOB_STATUSES if lines else (0,)):
        raise QueryFailedError(result.complaint)
    return Reply({}, gone, refused), _ABOUT_ONE_JOB.sub("", result.stdout)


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
