"""This module parses qstat's list of jobs, and the details that `qstat -j` gives about them."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple
from xml.etree import ElementTree

from tracker.core.arrays import of_task
from tracker.jobfiles.wrapper import TASK_TOKEN
from tracker.schedulers.commands import trusted, unreadable
from tracker.schedulers.gridengine import values
from tracker.system.shell import Result

TOKEN_KEY = "tracker_token"
"""A job's context has its token under this key."""
WARNING = r"(?i)\s*warning\b"

_TOKEN = re.compile(rf"(?:^|,){TOKEN_KEY}=({TASK_TOKEN})(?:,|$)")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_DETAIL = re.compile(r"^([a-z][\w -]*?) *(\d*): +(.*?) *$", re.MULTILINE)
_KEPT_FIELDS = ("account", "project", "cwd", "sge_o_home", "stdout_path_list")
_UNKNOWN_JOBS = "Following jobs do not exist"


class Entry(NamedTuple):
    """An `Entry` is one element of the list: a job, a task, or the waiting tasks of an array."""

    number: str
    name: str
    owner: str
    state: str
    tasks: tuple[int, ...]
    submitted_at: datetime | None
    """The list has this time only for a job that waits."""
    started_at: datetime | None
    queue: str
    """A job that has started has a queue such as `all.q@node1`."""
    slots: int | None
    requests: Mapping[str, str]
    has_predecessors: bool

    @property
    def native_ids(self) -> list[str]:
        return [of_task(self.number, index) for index in self.tasks or (None,)]


class Details(NamedTuple):
    """The `Details` of a job are what the list leaves out."""

    name: str
    owner: str
    submitted_at: datetime | None
    token: str | None
    fields: Mapping[str, str]
    """These are a few other values, by the names that qstat gives them."""
    errors: Mapping[int, str]
    """A task in the error state has a reason. A job that is no array counts as task 1."""

    def are_about(self, entry: Entry) -> bool:
        """Return whether these details can be of the listed job, whose id may have been reused."""
        is_same_time = entry.submitted_at in (None, self.submitted_at)
        return is_same_time and (entry.name, entry.owner) == (self.name, self.owner)


def parse_list(result: Result) -> list[Entry]:
    """Parse the output of `qstat -xml -r`. Raise `QueryFailedError` unless it is a whole list."""
    text = trusted(result, WARNING)
    try:
        root = ElementTree.fromstring(_NOT_IN_XML.sub("?", text.lstrip()))
        if root.tag != "job_info":
            raise unreadable("qstat", " ".join(root.itertext()))
        return [_entry(element) for element in root.iter("job_list")]
    except (ElementTree.ParseError, ValueError):
        raise unreadable("qstat", text) from None


def parse_details(result: Result) -> dict[str, Details]:
    """Parse the output of `qstat -j`, which leaves out the jobs that have gone, by job number."""
    if result.status == 1 and _UNKNOWN_JOBS in result.stderr + result.stdout:
        return {}
    text = trusted(result, WARNING)
    if not (found := dict(_details(text))):
        raise unreadable("qstat", text)
    return found


def _entry(element: ElementTree.Element) -> Entry:
    fields = {child.tag: (child.text or "").strip() for child in element}
    number, state = fields.get("JB_job_number", ""), fields.get("state")
    if not (number.isascii() and number.isdigit() and state and fields.get("JB_owner")):
        raise ValueError("a job lacks its number, its state or its owner")
    return Entry(
        number,
        fields.get("full_job_name") or fields.get("JB_name", ""),
        fields["JB_owner"],
        state,
        tuple(values.tasks(fields["tasks"])) if fields.get("tasks") else (),
        values.time(fields.get("JB_submission_time")),
        values.time(fields.get("JAT_start_time")),
        fields.get("queue_name", ""),
        values.whole_number(fields.get("slots")),
        {it.get("name", ""): it.text or "" for it in element.iter("hard_request")},
        "predecessor_jobs" in fields or "ad_predecessor_jobs" in fields,
    )


def _details(text: str) -> Iterator[tuple[str, Details]]:
    for block in re.split(r"^={20,}$", text, flags=re.MULTILINE):
        fields: dict[str, str] = {}
        errors: dict[int, str] = {}
        for name, task, value in _DETAIL.findall(block):
            if name in ("error reason", "error_reason") and task:
                errors.setdefault(int(task[:10]), value)
            else:
                fields.setdefault(name, value)
        if "job_number" in fields:
            token = _TOKEN.search(fields.get("context", ""))
            yield (
                fields["job_number"],
                Details(
                    fields.get("job_name", ""),
                    fields.get("owner", ""),
                    values.time(fields.get("submission_time")),
                    token[1] if token else None,
                    {name: fields[name] for name in _KEPT_FIELDS if name in fields},
                    errors,
                ),
            )
