"""This module is the adapter for the `local` scheduler, which runs jobs on the tracker's host."""

import os
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import Field, field_validator

from tracker.core.errors import InputError
from tracker.core.records import Accepted, Phase, SchedulerRecord, SubmitResult, TryLater, Unclear
from tracker.core.request import Request
from tracker.core.states import Action, Reason
from tracker.core.usage import Usage
from tracker.core.validation import Duration, PositiveDuration
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.schedulers.base import (
    AccountingQuery,
    ActionFailure,
    ClusterSettings,
    NativeOptions,
    QueryFailedError,
    Scheduler,
    Submission,
)
from tracker.schedulers.exit_status import with_exit_code, with_signal
from tracker.schedulers.local.launcher import SupervisorLauncher
from tracker.schedulers.local.meter import Reading
from tracker.schedulers.local.spool import LIVE_STAGES, Entry, Spool, Stage, Ticket
from tracker.schedulers.responses import unreadable_log
from tracker.schedulers.slurm import options
from tracker.system import limits
from tracker.system.files import describe
from tracker.system.processes import host_name


class LocalSettings(ClusterSettings):
    poll_interval: PositiveDuration = timedelta(seconds=1)
    min_query_interval: Duration = timedelta(seconds=0.02)
    max_requests_per_minute: int | None = Field(None, ge=1, le=10**6)
    lost_after: Duration = timedelta(seconds=10)
    check_grace: Duration = timedelta(seconds=5)
    max_running: int = Field(default_factory=lambda: len(os.sched_getaffinity(0)), ge=1)
    kill_wait: Duration = timedelta(seconds=10)

    @field_validator("ssh", mode="before")
    @classmethod
    def _refuse_ssh(cls, _: object) -> None:
        raise ValueError("the local scheduler runs jobs on this machine, and cannot work over SSH")


class Local(Scheduler[LocalSettings]):
    """This adapter queues jobs in a spool directory, where supervisors find and run them.

    A job's realm is the host on which it was submitted. Any host that shares the state folder can
    read and change a queue, but only the queue's own host starts its jobs.
    """

    Settings = LocalSettings
    passes_on_group = True

    def check_installed(self) -> None:
        if not Path("/bin/bash").exists():
            raise InputError("jobs need /bin/bash, which is missing")

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        if flags := request.scheduler_options:
            raise InputError(f"the local scheduler takes no scheduler options: {flags[0]!r}")
        array = options.array_in(script.directives if script else ())
        output = None
        if self.settings.default_output == "scheduler":
            output = options.default_output(is_array=bool(array or request.array))
        return NativeOptions(realm=host_name(), array=array, output=output)

    def submit(self, submission: Submission) -> SubmitResult:
        may_be_written = False
        try:
            with self._launcher(submission.spec.realm).locked_spool() as spool:
                ticket = Ticket(spool.next_id(), submission.token)
                may_be_written = True
                spool.write("held", ticket, _build_entry(submission, str(ticket.id)))
        except QueryFailedError as error:
            return Unclear(str(error)) if may_be_written else TryLater(str(error), outage=True)
        return Accepted(str(ticket.id), submission.spec.realm)

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        with self._launcher(realm).locked_spool() as spool:
            obstacles = spool.obstacles(self.settings.max_running)
            records = [
                _live_record(spool, realm or host_name(), stage, ticket, obstacles.get(ticket))
                for stage in LIVE_STAGES
                for ticket in spool.tickets(stage)
            ]
        # Supervisors may have died, for example in a reboot.
        self._launcher(realm).start_supervisors()
        return records

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        records = []
        with self._launcher(realm).locked_spool() as spool:
            for native_id in (job.native_id for job in jobs):
                try:
                    if entry := spool.ended(int(native_id)):
                        record = _ended_record(native_id, realm, entry)
                        records.append(record._replace(usage=_usage(spool, native_id, entry)))
                except OSError as error:
                    records.append(unreadable_log(native_id, error))
        return records

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        return self.accounting(realm, jobs)

    def act(
        self, action: Action, realm: str, native_ids: Sequence[str]
    ) -> dict[str, ActionFailure]:
        wanted, found = set(map(int, native_ids)), []
        try:
            with self._launcher(realm).locked_spool() as spool:
                found = [(s, t) for s in LIVE_STAGES for t in spool.tickets(s) if t.id in wanted]
                for stage, ticket in found:
                    _apply_action(spool, action, stage, ticket)
                if action is Action.CANCEL and realm != host_name():
                    # No supervisor is left to act on the cancel. None may ever start again, since
                    # the other host may have been a container that is gone.
                    for ticket in (ticket for ticket in spool.orphans() if ticket.id in wanted):
                        spool.end_as_cancelled("running", ticket)
            self._launcher(realm).start_supervisors()
        except QueryFailedError as error:
            return dict.fromkeys(native_ids, ActionFailure(str(error), had_no_effect=not found))
        return {}

    def can_release_unseen(self, native_id: str) -> bool:
        return True

    def forget(self, native_ids: Sequence[str]) -> None:
        with self._launcher("").locked_spool() as spool:
            for native_id in native_ids:
                spool.forget(int(native_id))

    def maintain(self) -> None:
        self._launcher("").start_supervisors()

    def _launcher(self, realm: str) -> SupervisorLauncher:
        """Return the launcher for a host's queue. An empty realm means this host."""
        host, settings = realm or host_name(), self.settings
        spool = Spool(Path(self.host.state_dir, "local", host, self.name))
        slots = settings.max_running if host == host_name() else None
        return SupervisorLauncher(spool, self.host, self.environment, slots, settings.kill_wait)


def _build_entry(submission: Submission, native_id: str) -> Entry:
    spec, array = submission.spec, submission.array

    def path(pattern: str) -> str:
        return output_patterns.expand(
            pattern,
            own_id=native_id,
            name=spec.name,
            user=submission.user,
            hosts=spec.realm,
            task=(str(submission.array_id), array.indices[0]) if array else None,
        )

    output = path(spec.output or submission.default_output)
    return Entry(
        token=submission.token,
        argv=limits.under(submission.limits, ["/bin/bash", "-p", str(submission.wrapper)]),
        workdir="/",
        output=output,
        error=path(spec.error) if spec.error else output,
        time_limit=spec.time_seconds,
        environment=dict(submission.environment),
        umask=submission.limits.get("umask", 0o077),
    )


def _apply_action(spool: Spool, action: Action, stage: Stage, ticket: Ticket) -> None:
    match action, stage:
        case Action.RELEASE, "held":
            spool.move(ticket, "held", "queued")
        case Action.HOLD, "queued":
            spool.move(ticket, "queued", "held")
        case Action.CANCEL, _:
            spool.cancel(stage, ticket)


def _live_record(
    spool: Spool, host: str, stage: Stage, ticket: Ticket, obstacle: OSError | None
) -> SchedulerRecord:
    other_host_note = "" if host == host_name() else f", and for a tracker to run on {host}"
    record = SchedulerRecord(
        str(ticket.id),
        Phase.QUEUED,
        f"waiting for a slot{other_host_note}",
        realm=host,
        token=ticket.token,
    )
    if stage == "held":
        return record._replace(phase=Phase.HELD, reason=Reason.USER, detail="held")
    if obstacle:
        return record._replace(phase=Phase.UNKNOWN, detail=f"cannot use {describe(obstacle)}")
    entry = spool.read(stage, ticket) if stage == "running" else None
    if entry is None or entry.leader is None:
        return record
    return _with_start(record, entry)._replace(phase=Phase.RUNNING, detail=f"pid {entry.leader[2]}")


def _ended_record(native_id: str, host: str, entry: Entry) -> SchedulerRecord:
    record = SchedulerRecord(native_id, Phase.FAILED, "", realm=host, token=entry.token)
    record, status = (
        _with_start(record, entry)._replace(ended_at=_to_datetime(entry.ended)),
        entry.status or 0,
    )
    if entry.problem:
        return record._replace(reason=Reason.REJECTED, detail=f"could not start: {entry.problem}")
    if entry.stopped_by == "cancel":
        return record._replace(phase=Phase.CANCELLED, detail="cancelled")
    if entry.stopped_by == "time limit":
        return record._replace(reason=Reason.TIMEOUT, detail="stopped at its time limit")
    if status < 0:
        return with_signal(record, -status, f"killed by signal {-status}")
    return with_exit_code(record, status, f"exit {status}")


def _usage(spool: Spool, native_id: str, entry: Entry) -> Usage | None:
    """Return what a run used. A supervisor that took the job over from another has no reading."""
    if not (entry.started and entry.ended):
        return None
    reading = Reading.load(spool.usage_file(int(native_id)))
    figures = reading._asdict() if reading else {}
    return Usage(run_seconds=round(max(entry.ended - entry.started, 0), 3), **figures)


def _with_start(record: SchedulerRecord, entry: Entry) -> SchedulerRecord:
    """Add the start time, the host and the time limit from the entry to the record."""
    return record._replace(
        started_at=_to_datetime(entry.started),
        hosts=record.realm if entry.started else None,
        time_limit_seconds=entry.time_limit,
    )


def _to_datetime(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
