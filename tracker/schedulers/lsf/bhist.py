"""This module reads `bhist -l`, which tells of jobs that bjobs has forgotten.

Each job's events are turned into the row that bjobs would have given, with two more fields:
`SIGNAL` and the number of `RUNS`.
"""

import re
from collections import defaultdict

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.commands import unreadable
from tracker.schedulers.lsf.bjobs import Row
from tracker.schedulers.lsf.values import TIME
from tracker.system.shell import Result

_NO_JOBS = re.compile(r"No matching job(/event)? found")
_CONTINUATION = re.compile(r"\n {10,}")
"""A long line breaks anywhere, even inside a word, and goes on after an indent that varies."""
_HEADING = re.compile(r"^Job <([0-9]{1,10})(?:\[([0-9]{1,9})\])?>,", re.MULTILINE)
_EVENT = re.compile(rf"^\w{{3}} (?P<time>{TIME}): ?(?:\[\d+\] )?(?P<text>.*)", re.MULTILINE)
_OF_A_RUN = ("START_TIME", "FINISH_TIME", "EXEC_HOST", "EXIT_CODE", "EXIT_REASON", "CPU_USED")


def parse(result: Result) -> list[Row]:
    """Return a row for each job, or raise `QueryFailedError` unless the answer is whole."""
    if _NO_JOBS.fullmatch(f"{result.stdout}{result.stderr}".strip()):
        return []
    if result.status or not all(map(_NO_JOBS.fullmatch, filter(None, result.stderr.splitlines()))):
        raise QueryFailedError(result.complaint)
    _, *parts = _HEADING.split(_CONTINUATION.sub("", result.stdout))
    stories = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    if not stories or not all("\nSummary of time" in text for _, _, text in stories):
        raise unreadable("bhist", result.stdout)
    return [_row(*story) for story in stories]


def _row(number: str, index: str | None, text: str) -> Row:
    heading = text.partition("\n")[0]
    row = defaultdict(str, JOBID=number, JOBINDEX=index or "0", STAT="PEND")
    row["JOB_NAME"], row["USER"] = _field("Job Name", heading), _field("User", heading)
    row["PROJ_NAME"] = _field("Project", heading)
    row["JOB_DESCRIPTION"] = _field("Job Description", heading)
    events = list(_EVENT.finditer(text))
    for event in events:
        row.update(_changes(event["time"], event["text"]))
    row["MAX_MEM"] = _first(r"^ ?MAX MEM: ([^;]*)", text)
    row["RUNTIMELIMIT"] = _first(r"^ ?RUNLIMIT *\n *([\d.]+) min", text)
    row["RUNS"] = str(sum(it["text"].lower().startswith("dispatched") for it in events))
    if row["RUNS"] == "1":  # The summary adds up the time of all runs.
        row["RUN_TIME"] = _first(r"^ +PEND +PSUSP +RUN .*\n +\d+ +\d+ +(\d+)", text)
    return row


def _changes(time: str, event: str) -> dict[str, str]:
    """Return the fields that an event sets."""
    kind = event.lower()
    if kind.startswith("submitted from"):
        fields = {"QUEUE": "Queue", "SUB_CWD": "CWD", "OUTPUT_FILE": "Output File(?: \\(\\w+\\))?"}
        return {"SUBMIT_TIME": time} | {name: _field(it, event) for name, it in fields.items()}
    if kind.startswith("dispatched"):
        hosts = re.findall(r"<([^<>]*)>", event.partition(",")[0])
        slots = _first(r"Allocated ?(\d+) ?Slot", event)
        start = {"STAT": "RUN", "START_TIME": time, "EXEC_HOST": ":".join(hosts)}
        return dict.fromkeys(_OF_A_RUN, "") | start | {"NALLOC_SLOT": slots}
    if kind.startswith("running with"):
        return {"EXEC_CWD": _field("Execution CWD", event)}
    if kind.startswith("pending") or "will be requeued" in kind:
        return dict.fromkeys(_OF_A_RUN, "") | {"STAT": "PEND"}
    if kind.startswith(("done successfully", "exited")):
        signal = _first(r"by signal (\d{1,2})\b", event)
        return {
            "STAT": "DONE" if kind.startswith("done") else "EXIT",
            "FINISH_TIME": time,
            "EXIT_CODE": _first(r"exit code (\d+)", event),
            "SIGNAL": signal,
            "EXIT_REASON": _first(r"(TERM_\w+)", event),
            "CPU_USED": _first(r"CPU time used is ([\d.]+)", event),
        }
    if kind.startswith("completed <exit>") and (reason := _first(r"(TERM_[^;.]*)", event)):
        return {"STAT": "EXIT", "FINISH_TIME": time, "EXIT_REASON": reason}
    return {}


def _field(label: str, text: str) -> str:
    return _first(rf"{label} <([^<>]*)>", text)


def _first(pattern: str, text: str) -> str:
    """Return the pattern's group. Any space in it may have been lost where a line broke."""
    match = re.search(re.sub(r" (?![*+?])", " ?", pattern), text, re.MULTILINE | re.ASCII)
    return match[1] if match else ""
