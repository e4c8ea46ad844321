"""This module reads a cobaltlog, the only place where Cobalt says how a job ended.

Several jobs may share one log. qsub starts a section with `Jobid: N`, and the launcher lists the
job's variables, which include its id. But the lines that report an end name no job, and they are
written late, perhaps below the next job's heading. Each such line is therefore assigned to the only
job that it can be about. If it could be about several, they are all lost.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import BinaryIO

from tracker.core.records import Phase, SchedulerRecord
from tracker.core.states import Reason
from tracker.hosts.streams import OpenFile
from tracker.schedulers.cobalt import records
from tracker.schedulers.exit_status import with_exit_code

_LONGEST_LINE = 2**14
_MAX_JOBS_AT_ONCE = 100
_OVERRUN = timedelta(minutes=15)
"""A job's lines may still appear in the log for this long after its wall time is over."""

_NO_END = "its log does not say how it ended"

_STAMP = re.compile(r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4} [+-]\d{4} \([^()]*\)")
_HEADING = re.compile(r"Jobid: (\d{1,10})$", re.ASCII)
_FACTS = re.compile(
    r"qsub (?P<qsub>.*)|submitted with cwd set to: (?P<cwd>.+)|Command: '?(?P<command>[^']*)"
    r"|Info: stdout sent to (?P<stdout>.+)|USER=(?P<user>.+)|COBALT_PARTNAME=(?P<hosts>.+)"
    r"|COBALT_JOBID=(?P<id>\d{1,10})$"
    r"|COBALT_STARTTIME=(?P<start>\d{1,10})\b|COBALT_ENDTIME=(?P<deadline>\d{1,10})\b",
    re.ASCII,
)
_MESSAGE = re.compile(r"(?:Info|Warning|ERROR): (.*)")
_EXIT = re.compile(r"task completed normally with an exit code of (?:(-?\d{1,9})|\w+);", re.ASCII)
_TIMEOUT = re.compile(r"maximum execution time exceeded")
_DELETE = re.compile(r"(user|forced) delete requested|user delete with signal|pending user delete")
_NO_LAUNCH = re.compile(r"execution failure|process group creation failed")
_BEFORE_THE_START = re.compile(
    rf"user delete (requested;|with|.* now pending)|pending user delete|{_NO_LAUNCH.pattern}"
)


@dataclass(slots=True)
class LoggedJob:
    """A `LoggedJob` holds what a log says about one job."""

    record: SchedulerRecord
    """The record is not final until the log reports the job's end."""
    owner: str
    """This user owns the log file."""
    submission: dict[str, str] = field(default_factory=dict)
    """qsub wrote these facts about the job."""
    launch: dict[str, str] = field(default_factory=dict)
    """The launcher wrote these facts. There are none unless a run has begun."""

    @property
    def user(self) -> str:
        return self.launch.get("user", self.owner)

    @property
    def was_stopped(self) -> bool:
        return self.record.phase is Phase.CANCELLED or self.record.reason is Reason.TIMEOUT

    def to_record(self, own_user: str) -> SchedulerRecord:
        """Return the job's record, completed with its user, hosts and start time."""
        return self.record._replace(
            uid=records.uid_of(self.user, own_user),
            hosts=self.launch.get("hosts"),
            started_at=_epoch(self.launch.get("start")) or self.record.started_at,
        )

    def is_long_over(self, now: datetime | None) -> bool:
        deadline = _epoch(self.launch.get("deadline"))
        return bool(now and deadline and now > deadline + _OVERRUN)

    def set_outcome(
        self, phase: Phase, reason: Reason | None, detail: str, at: datetime | None = None
    ) -> None:
        self.record = self.record._replace(
            phase=phase, reason=reason, detail=detail, ended_at=at, exit_code=None
        )

    def apply_end(self, message: str, at: datetime | None) -> None:
        """Set the outcome from a message that reports the job's end."""
        if self.was_stopped:
            return  # A kill that took two tries is followed by "completed normally".
        if _TIMEOUT.match(message):
            self.set_outcome(Phase.FAILED, Reason.TIMEOUT, message, at)
        elif _DELETE.match(message):
            self.set_outcome(Phase.CANCELLED, None, message, at)
        elif not (ended := _EXIT.match(message)):
            self.set_outcome(Phase.FAILED, Reason.SCHEDULER, message, at)
        elif self.record.phase.final:
            self.set_outcome(Phase.FAILED, Reason.LOST, "its log has more ends than jobs", at)
        elif ended[1] is None:
            self.set_outcome(Phase.FAILED, Reason.LOST, message, at)
        else:
            self.record = with_exit_code(self.record._replace(ended_at=at), int(ended[1]), message)


def read(log: OpenFile, native_ids: Collection[str]) -> dict[str, LoggedJob]:
    """Return the latest job in the log for each of these ids that it has."""
    reader = _Reader(native_ids, log.owner)
    for line in _lines(log.stream):
        reader.read_line(line)
    return reader.found


def undecided_record(native_id: str, why: str) -> SchedulerRecord:
    """Return a record that says that the job's verdict is still to come."""
    return SchedulerRecord(native_id, Phase.ENDING, why)


class _Reader:
    """A `_Reader` takes a log line by line, and keeps track of the jobs that may still be live."""

    def __init__(self, wanted: Collection[str], owner: str) -> None:
        self.found: dict[str, LoggedJob] = {}
        self._wanted = wanted
        self._owner = owner
        self._recent: deque[LoggedJob] = deque(maxlen=_MAX_JOBS_AT_ONCE)
        self._last_to_end: list[LoggedJob] = []
        self._launch: dict[str, str] = {}
        """These facts are from the latest launch. Some come before the id of their job."""

    def read_line(self, line: str) -> None:
        stamp = match[0] if (match := _STAMP.match(line)) else ""
        text = line.removeprefix(stamp).lstrip()
        if heading := _HEADING.match(line):
            self._add_job(heading[1])
        elif (fact := _FACTS.match(text)) and fact.lastgroup:
            self._store_fact(fact.lastgroup, fact[fact.lastgroup], stamp)
        elif message := _MESSAGE.match(text):
            self._apply_message(message[1], records.time_of(stamp))

    def _add_job(self, native_id: str) -> LoggedJob:
        job = LoggedJob(undecided_record(native_id, _NO_END), self._owner)
        self._recent.append(job)
        if native_id in self._wanted:
            self.found[native_id] = job
        return job

    def _store_fact(self, name: str, value: str, stamp: str) -> None:
        if name in ("qsub", "cwd"):
            if self._recent:
                job = self._recent[-1]
                job.submission[name] = value
                job.record = job.record._replace(queued_at=records.time_of(stamp))
        elif name == "command":
            self._launch = {name: value}
        elif name == "id":
            self._start_run(value, records.time_of(stamp))
        else:
            self._launch[name] = value

    def _start_run(self, native_id: str, at: datetime | None) -> None:
        known = (job for job in reversed(self._recent) if job.record.native_id == native_id)
        job = next(known, None) or self._add_job(native_id)
        if "id" in self._launch:
            self._launch = {}
        self._launch["id"] = native_id
        job.launch = self._launch
        job.record = job.record._replace(started_at=at)
        if len(self._recent) > 1:
            job.set_outcome(Phase.ENDING, None, _NO_END)  # Any end so far was another job's.

    def _apply_message(self, message: str, at: datetime | None) -> None:
        if message.startswith("job successfully preempted"):
            for job in self._candidates(message, at)[:1]:
                restarts = (job.record.restarts or 0) + 1
                job.record = job.record._replace(restarts=restarts, started_at=None)
                job.launch = {}
        elif any(kind.match(message) for kind in (_EXIT, _TIMEOUT, _DELETE, _NO_LAUNCH)):
            self._last_to_end = candidates = self._candidates(message, at)
            if len(candidates) == 1:
                candidates[0].apply_end(message, at)
                return
            ids = ", ".join(job.record.native_id for job in candidates)
            for job in candidates:
                why = f"jobs {ids} used one log at once, so there is no telling which ended how"
                job.set_outcome(Phase.FAILED, Reason.LOST, why)

    def _candidates(self, message: str, at: datetime | None) -> list[LoggedJob]:
        """Return the jobs that a message may be about."""
        live = [job for job in self._recent if not job.record.phase.final]
        waiting = [job for job in live if not job.launch]
        running = [job for job in live if job.launch]
        running = [job for job in running if not job.is_long_over(at)] or running
        ended = self._last_to_end  # Some ends take two lines.
        if _BEFORE_THE_START.match(message):
            return waiting or [job for job in ended if not job.launch] or running
        stopping = [job for job in ended if job.launch and job.was_stopped]
        return running or (stopping if _EXIT.match(message) else []) or waiting or ended


def _lines(file: BinaryIO) -> Iterator[str]:
    """Yield the file's lines as text. A very long line is cut short."""
    starts_a_line = True
    while piece := file.readline(_LONGEST_LINE):
        if starts_a_line:
            yield piece.decode("utf-8-sig", "replace").replace("\0", "").rstrip()
        starts_a_line = piece.endswith(b"\n")


def _epoch(seconds: str | None) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if seconds else None
