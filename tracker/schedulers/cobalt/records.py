"""This module parses qstat's long format: a block of `Name : value` lines for each job."""

import os
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.jobfiles.wrapper import TASK_TOKEN
from tracker.schedulers.commands import unreadable

TOKEN_VARIABLE = "tracker_token"
"""The token is in a variable, because qstat crashes on a name or path that is not ASCII."""

STATES: Mapping[str, tuple[Phase, Reason | None]] = {
    "queued": (Phase.QUEUED, None),
    "maxrun_hold": (Phase.QUEUED, None),
    "dep_hold": (Phase.QUEUED, None),
    "preempted": (Phase.QUEUED, None),
    "user_hold": (Phase.HELD, Reason.USER),
    "admin_hold": (Phase.HELD, Reason.SCHEDULER),
    "dep_fail": (Phase.HELD, Reason.SCHEDULER),
    "starting": (Phase.RUNNING, None),
    "running": (Phase.RUNNING, None),
    "preempting": (Phase.RUNNING, None),
    "killing": (Phase.ENDING, None),
    "exiting": (Phase.ENDING, None),
    "done": (Phase.ENDING, None),
}

_PLAIN = ("User", "State", "WallTime", "SubmitTime", "StartTime", "Location")
_TOKEN = re.compile(rf"(?<!\S){TOKEN_VARIABLE}=({TASK_TOKEN})(?!\S)", re.ASCII)
_WALL_TIME = re.compile(r"(\d{1,9}):(\d\d):00", re.ASCII)

Row = Mapping[str, str]


class Form:
    """A `Form` names the fields of one qstat query, and parses the output.

    The fields are those of a record, and any more that hold users' text. Such text may span lines,
    and may look like anything. But qstat prints a field that it does not know with a dash for its
    value, so a field with a random name can mark where each text ends.
    """

    def __init__(self, *more: str) -> None:
        texts, end = ("Envs", *more), f"End{os.urandom(4).hex()}"
        self.header = ":".join(["JobID", *_PLAIN, *(f"{name}:{end}" for name in texts)])
        self._block = re.compile(
            r"JobID: +(?P<JobID>[0-9]+)\n"
            + "".join(rf" +{name} *: (?P<{name}>.*)\n" for name in _PLAIN)
            + "".join(rf" +{name} *: (?>(?P<{name}>(?s:.*?))\n +{end} *: -\n)" for name in texts)
            + r"\n"
        )

    def rows(self, text: str) -> Iterator[Row]:
        """Yield each job's fields. Raise `QueryFailedError` if the output is malformed."""
        position = 0
        while position < len(text):
            if not (block := self._block.match(text, position)):
                raise unreadable("qstat", text[position:])
            yield block.groupdict()
            position = block.end()


def parse_row(row: Row, user: str) -> SchedulerRecord:
    phase, reason = STATES.get(row["State"], (Phase.UNKNOWN, None))
    # A preempted job still shows the hosts and the start time of its last run.
    in_a_run = phase in (Phase.RUNNING, Phase.ENDING)
    token, limit = _TOKEN.search(row["Envs"]), _WALL_TIME.fullmatch(row["WallTime"])
    return SchedulerRecord(
        native_id=row["JobID"],
        phase=phase,
        detail=row["State"],
        reason=reason,
        token=token[1] if token else None,
        uid=uid_of(row["User"], user),
        hosts=value_or_none(row["Location"]) if in_a_run else None,
        time_limit_seconds=(int(limit[1]) * 3600 + int(limit[2]) * 60 or None) if limit else None,
        queued_at=time_of(row["SubmitTime"]),
        started_at=time_of(row["StartTime"]) if in_a_run else None,
    )


def value_or_none(value: str) -> str | None:
    """Return the value, or None if it is one of qstat's ways to say that there is none."""
    return None if value in ("None", "N/A", "-", "") else value


def uid_of(owner: str, user: str) -> str | None:
    """Return a record's `uid` for this owner, which is None for the tracker's own `user`."""
    return None if owner == user else owner


def time_of(stamp: str) -> datetime | None:
    try:
        return datetime.strptime(stamp[:30], "%a %b %d %H:%M:%S %Y %z").astimezone(UTC)
    except (ValueError, OverflowError):
        return None
