"""The `local` scheduler."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field

from tracker.core.errors import InputError
from tracker.core.evidence import Accepted, Answer, Phase, Record, TryLater, Unclear
from tracker.core.states import Action, Reason
from tracker.core.validation import Duration, PositiveDuration
from tracker.files import describe
from tracker.processes import host_name, user_name
from tracker.schedulers import patterns
from tracker.schedulers.base import (
    Asked,
    ClusterSettings,
    CouldNotTellError,
    Refusal,
    Scheduler,
    Submission,
)
from tracker.schedulers.local.spool import LIVE_STAGES, Entry, Spool, Stage, Ticket
from tracker.shell import CommandError


class LocalSettings(ClusterSettings):
    poll_interval: PositiveDuration = timedelta(seconds=1)
    min_query_interval: Duration = timedelta(seconds=0.1)
    lost_after: Duration = timedelta(seconds=10)
    max_running: int = Field(default_factory=lambda: len(os.sched_getaffinity(0)), ge=1)
    kill_wait: Duration = timedelta(seconds=10)


class Local(Scheduler[LocalSettings]):
    """Its realm is the host, since no other can see these processes."""

    Settings = LocalSettings

    def check_installed(self) -> None:
        if not Path("/bin/bash").exists():
            raise InputError("jobs need /bin/bash, which is missing")

    def interpret(
        self, directives: Sequence[str], flags: Sequence[str], environment: Mapping[str, str]
    ) -> Asked:
        if flags:
            raise InputError(f"the local scheduler takes no scheduler options: {flags[0]!r}")
        return Asked(realm=host_name())

    def submit(self, submission: Submission) -> Answer:
        asked = False
        try:
            with self._spool(submission.spec.realm) as spool:
                ticket = Ticket(spool.next_id(), submission.token)
                asked = True
                spool.write("held", ticket, _entry(submission, str(ticket.id)))
        except CouldNotTellError as error:
            return Unclear(str(error)) if asked else TryLater(str(error))
        return Accepted(str(ticket.id), host_name())

    def queue(self, realm: str) -> list[Record]:
        with self._spool(realm) as spool:
            records = [
                _live_record(spool, stage, ticket)
                for stage in LIVE_STAGES
                for ticket in spool.tickets(stage)
            ]
        self._staff(realm)  # In case supervisors have died, as in a reboot.
        return records

    def accounting(self, realm: str, native_ids: Sequence[str]) -> list[Record]:
        with self._spool(realm) as spool:
            entries = {native_id: spool.ended(int(native_id)) for native_id in native_ids}
        return [_ended_record(native_id, entry) for native_id, entry in entries.items() if entry]

    def act(self, action: Action, realm: str, native_ids: Sequence[str]) -> dict[str, Refusal]:
        wanted = set(map(int, native_ids))
        try:
            with self._spool(realm) as spool:
                found = [(s, t) for s in LIVE_STAGES for t in spool.tickets(s) if t.id in wanted]
                for stage, ticket in found:
                    _act(spool, action, stage, ticket)
            self._staff(realm)
        except CouldNotTellError as error:
            return dict.fromkeys(native_ids, Refusal(str(error)))
        return {}

    @contextmanager
    def _spool(self, realm: str) -> Iterator[Spool]:
        if realm not in ("", host_name()):
            raise CouldNotTellError(f"only a tracker on the host {realm} can reach its local jobs")
        spool = Spool(self.state_dir / "local" / host_name() / self.name)
        try:
            with spool.locked(self.settings.command_timeout.total_seconds()):
                yield spool
        except OSError as error:
            raise CouldNotTellError(f"cannot use the local queue: {describe(error)}") from error

    def _staff(self, realm: str) -> None:
        """Starts a supervisor for each job that needs one. A spare one just exits."""
        limit, kill_wait = self.settings.max_running, self.settings.kill_wait.total_seconds()
        with self._spool(realm) as spool:
            needed = len(spool.orphans()) + len(spool.startable(limit))
        if not needed:
            return
        program = [sys.executable, "-P", "-Xutf8", "-m", "tracker.schedulers.local.supervisor"]
        arguments = map(str, (spool.folder, needed, limit, kill_wait))
        try:
            result = self.shell.run([*program, *arguments], env=self.environment, cwd="/")
        except CommandError as error:
            raise CouldNotTellError(f"cannot start a supervisor: {error}") from error
        if result.status:
            raise CouldNotTellError(f"cannot start a supervisor: {result.complaint}")


def _entry(submission: Submission, native_id: str) -> Entry:
    spec = submission.spec

    def path(pattern: str) -> str:
        return patterns.expand(
            pattern, native_id=native_id, name=spec.name, user=user_name(), hosts=host_name()
        )

    output = path(spec.output) if spec.output else str(submission.default_output)
    return Entry(
        token=submission.token,
        wrapper=str(submission.wrapper),
        output=output,
        error=path(spec.error) if spec.error else output,
        time_limit=spec.time_seconds,
        environment=dict(submission.environment),
    )


def _act(spool: Spool, action: Action, stage: Stage, ticket: Ticket) -> None:
    match action, stage:
        case Action.RELEASE, "held":
            spool.move(ticket, "held", "queued")
        case Action.HOLD, "queued":
            spool.move(ticket, "queued", "held")
        case Action.CANCEL, "running":
            spool.ask_cancel(ticket)
        case Action.CANCEL, _:
            entry = spool.read(stage, ticket)
            spool.end(stage, ticket, entry and replace(entry, stopped_by="cancel"))


def _live_record(spool: Spool, stage: Stage, ticket: Ticket) -> Record:
    record = Record(
        str(ticket.id), Phase.QUEUED, "waiting for a slot", realm=host_name(), token=ticket.token
    )
    if stage == "held":
        return record._replace(phase=Phase.HELD, reason=Reason.USER, detail="held")
    entry = spool.read(stage, ticket) if stage == "running" else None
    if entry is None or entry.leader is None:
        return record
    return _begun(record, entry)._replace(phase=Phase.RUNNING, detail=f"pid {entry.leader[2]}")


def _ended_record(native_id: str, entry: Entry) -> Record:
    record = Record(native_id, Phase.FAILED, "", token=entry.token, ended_at=_time(entry.ended))
    record, status = _begun(record, entry), entry.status or 0
    if entry.problem:
        return record._replace(reason=Reason.REJECTED, detail=f"could not start: {entry.problem}")
    if entry.stopped_by == "cancel":
        return record._replace(phase=Phase.CANCELLED, detail="cancelled")
    if entry.stopped_by == "time limit":
        return record._replace(reason=Reason.TIMEOUT, detail="stopped at its time limit")
    if status < 0:
        detail = f"killed by signal {-status}"
        return record._replace(reason=Reason.SIGNAL, exit_code=128 - status, detail=detail)
    record = record._replace(exit_code=status, detail=f"exit {status}")
    return (
        record._replace(reason=Reason.EXIT_CODE)
        if status
        else record._replace(phase=Phase.COMPLETED)
    )


def _begun(record: Record, entry: Entry) -> Record:
    return record._replace(
        started_at=_time(entry.started),
        hosts=host_name() if entry.started else None,
        time_limit_seconds=entry.time_limit,
    )


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
