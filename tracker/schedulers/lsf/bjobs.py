"""This module reads what `bjobs -json` prints.

Its exit status cannot tell an empty queue from an outage, so only its words are believed.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.commands import unreadable
from tracker.schedulers.lsf.responses import WAITING
from tracker.system.shell import Result

Row = defaultdict[str, str]
"""A row has one job's fields by their names in capitals. A field that is not set is empty."""

FOR_POLLS = (
    *("jobid", "jobindex", "user", "stat", "job_description", "pend_reason", "queue", "proj_name"),
    *("exec_host", "nalloc_slot", "runtimelimit", "submit_time", "start_time"),
)
FOR_ENDS = (
    *FOR_POLLS,
    "finish_time",
    "exit_code",
    "exit_reason",
    "run_time",
    "cpu_used",
    "max_mem",
)
FOR_ADOPTION = (*FOR_ENDS, "job_name", "sub_cwd", "exec_cwd", "output_file")

_NO_JOBS = re.compile(r"No (unfinished )?job found")
_NOT_FOUND = re.compile(r"Job <([0-9]+)> is not found")
_STATUSES = (0, 254, 255)


def parse(result: Result, asked: Collection[str] = ()) -> list[Row]:
    """Return the rows of a complete answer, or raise `QueryFailedError`.

    If bjobs was `asked` about some job numbers, it must describe each or say that it is not found.
    """
    before, brace, rest = result.stdout.partition("{")
    rows = _rows(brace + rest) if brace else []
    said = [*before.splitlines(), *result.stderr.splitlines(), *(row["ERROR"] for row in rows)]
    remarks = [line.strip() for line in said if line.strip()]
    absent = {match[1] for match in map(_NOT_FOUND.fullmatch, remarks) if match}
    is_empty = any(map(_NO_JOBS.fullmatch, remarks))
    found = [row for row in rows if not row["ERROR"]]

    for line in remarks:
        if not (_NOT_FOUND.fullmatch(line) or _NO_JOBS.fullmatch(line) or re.search(WAITING, line)):
            raise QueryFailedError(f"bjobs says: {line[:300]}")
    # A failure, or an empty list after a wait, may only mean that bjobs gave up.
    is_whole = bool(brace) and (result.status == 0 if found else not remarks)
    if result.status not in _STATUSES or not (is_whole or absent or (is_empty and not found)):
        raise QueryFailedError(result.complaint)
    if not all(_is_a_job(row) for row in found):
        raise unreadable("bjobs", result.stdout)
    if unanswered := set(asked) - absent - {row["JOBID"] for row in found}:
        raise QueryFailedError(f"bjobs gave no answer about job {min(unanswered)}")
    return found


def _rows(text: str) -> list[Row]:
    try:
        answer = json.loads(text, strict=False)  # A reason for pending may have several lines.
    except (ValueError, RecursionError):
        raise unreadable("bjobs", text) from None
    match answer:
        case {"JOBS": int(number), "RECORDS": list(rows)} if (
            number == len(rows) and "ERROR" not in answer and all(isinstance(r, dict) for r in rows)
        ):
            return [defaultdict(str, {k: str(v).strip() for k, v in row.items()}) for row in rows]
    raise unreadable("bjobs", text)


def _is_a_job(row: Row) -> bool:
    has_id = re.fullmatch(r"[0-9]{1,10} [0-9]{1,9}", f"{row['JOBID']} {row['JOBINDEX'] or 0}")
    return bool(has_id and row["STAT"] and row["USER"])
