"""The `cobalt` adapter decides which commands are run, and which logs are read."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta

from pydantic import Field

from tracker.core.errors import InputError
from tracker.core.identity import CLOCK_SKEW
from tracker.core.records import AdoptableJob, Rejected, SchedulerRecord, SubmitResult
from tracker.core.request import PathText, Request, TimeLimit
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.core.validation import Argv, Strict
from tracker.hosts import streams
from tracker.hosts.base import Host
from tracker.hosts.streams import OpenFile
from tracker.jobfiles import output_patterns
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import SchedulerVariables
from tracker.schedulers.base import (
    AccountingQuery,
    ActionFailure,
    NativeOptions,
    QueryFailedError,
    Submission,
)
from tracker.schedulers.cobalt import listings, logs, options, records, responses
from tracker.schedulers.cobalt import submission as qsub
from tracker.schedulers.commands import ActionCommand, CommandScheduler, CommandSettings
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.responses import unreadable_log
from tracker.system.files import describe

_PLAIN_ID = re.compile(r"[1-9]\d{0,8}", re.ASCII)
_IDS = IdFormat(re.compile(r"[0-9]+"), "a Cobalt job", adoptable=_PLAIN_ID)
_IDS_PER_COMMAND = 500
_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("qdel"),
    Action.HOLD: ActionCommand("qhold"),
    Action.RELEASE: ActionCommand("qrls"),
}


class _UnprintableError(QueryFailedError):
    pass


class Commands(Strict):
    qsub: Argv = ("qsub",)
    qstat: Argv = ("qstat",)
    qhold: Argv = ("qhold",)
    qrls: Argv = ("qrls",)
    qdel: Argv = ("qdel",)


class CobaltSettings(CommandSettings):
    default_time: TimeLimit = timedelta(0)
    """Cobalt takes a time of 0 to mean the maximum that the queue allows."""
    scheduler_log: PathText | None = None
    commands: Commands = Field(default_factory=Commands)


class Cobalt(CommandScheduler[CobaltSettings]):
    """This adapter drives Cobalt, which has one realm, and no accounting except each job's log."""

    Settings = CobaltSettings
    title = "Cobalt"
    id_format = _IDS
    action_commands = _ACTION_COMMANDS
    query_commands = ("qstat",)
    server_variables = ("COBALT_CONFIG_FILES",)
    variables = SchedulerVariables(native_id="COBALT_JOBID")
    keeps_outcomes_in_logs = True

    def command_environment(self) -> Mapping[str, str]:
        # Without pytz, Cobalt prints the wrong offset for any zone but UTC.
        return {**self.environment, "TZ": "UTC"}

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        default_files = self.settings.default_output == "scheduler"
        directives = script.directives if script else ()
        return options.interpret(request, directives, default_files=default_files)

    def directives_for(self, script: Script, spec: Spec) -> Sequence[str]:
        """Leave out all directives, which `interpret` has already moved into the job's options.

        qsub puts directives before its arguments, so a single word in them that is not an option
        would make it ignore the hold.
        """
        return ()

    def command_for(self, submission: Submission) -> Sequence[str]:
        arguments = qsub.arguments(submission, self.settings.default_time)
        return [*self.settings.commands.qsub, *arguments]

    def submit(self, submission: Submission) -> SubmitResult:
        argv = self.command_for(submission)
        outcome = self.run_submit_command(
            argv,
            responses.to_submission,
            env=self.command_environment(),
            cwd=submission.spec.workdir,
        )
        untimed = "--time=0" in argv
        if untimed and isinstance(outcome, Rejected) and "walltime" in outcome.message.lower():
            hint = f"give the job a --time, or set clusters.{self.name}.default_time"
            return Rejected(f"{outcome.message} ({hint})")
        return outcome

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        # qstat can filter by one user only, so other users' jobs are picked from the whole queue.
        rows = self._qstat(records.Form(), [] if uids else self._own_user_filter())
        user = self.host.user.name
        listed = (records.parse_row(row, user) for row in rows)
        return [job for job in listed if job.uid is None or job.uid in uids]

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        by_log = defaultdict(list)
        for job in jobs:
            if job.scheduler_log:
                by_log[job.scheduler_log].append(job)
        return [
            record
            for path, open_log in streams.open_each(self.host, by_log)
            for record in _records_from_log(path, open_log, by_log[path], self.host.user.name)
        ]

    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        result = self.run_action(action, realm, ids)
        if started := responses.pending_holds(result):
            # These jobs are running, and with a pending hold would not resume after a preemption.
            self.run_action(Action.RELEASE, realm, started)
        failures = responses.to_action(result, ids)
        if action is Action.CANCEL and not failures:
            return responses.not_deleted(result, ids)
        return failures

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        _IDS.check_adoptable(native_ids)
        batches = _IDS.batches(native_ids, _IDS_PER_COMMAND)
        found = [job for ids in batches for job in self._list_queue(ids)]
        gone = set(native_ids) - {job.native_id for job in found}
        return [*found, *(_ended_jobs(self.host, gone, scheduler_log) if scheduler_log else ())]

    def look_up_in_logs(self, native_ids: Sequence[str], scheduler_log: str) -> list[AdoptableJob]:
        return list(_ended_jobs(self.host, native_ids, scheduler_log))

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        return self._list_queue([] if all_users else self._own_user_filter())

    def can_never_start(self, detail: str) -> bool:
        return detail == "dep_fail"

    def check_health(self) -> str:
        self.queue("")
        return "qstat answers"

    def _own_user_filter(self) -> list[str]:
        return [f"--user={self.host.user.name}"]

    def _list_queue(self, job_filter: Sequence[str]) -> list[AdoptableJob]:
        try:
            rows = self._qstat(records.Form(*listings.TEXTS), job_filter)
        except _UnprintableError:
            rows = self._with_texts(self._qstat(records.Form(), job_filter))
        return list(listings.from_rows(self.host, rows, self.settings.scheduler_log))

    def _with_texts(self, rows: Sequence[records.Row]) -> list[records.Row]:
        """Query these jobs again with their names and paths, which can make qstat crash.

        The jobs are split in halves repeatedly, so that only those that qstat cannot print are
        returned without their texts.
        """
        form, complete = records.Form(*listings.TEXTS), []
        for half in filter(None, (rows[::2], rows[1::2])):
            try:
                complete += self._qstat(form, [row["JobID"] for row in half])
            except _UnprintableError:
                complete += self._with_texts(half) if half[1:] else half
        return complete

    def _qstat(self, form: records.Form, job_filter: Sequence[str]) -> list[records.Row]:
        result = self.run(
            [*self.settings.commands.qstat, "-l", "--header", form.header, *job_filter]
        )
        by_id = any(map(_PLAIN_ID.fullmatch, job_filter))
        if by_id and (result.status, result.stdout, result.stderr) == (1, "", ""):
            return []  # All the jobs are gone. An outage exits with 1 too, but prints an error.
        if "UnicodeEncodeError" in result.stderr:
            raise _UnprintableError("qstat crashed on a job that has text other than ASCII")
        if result.status or result.stderr.strip():
            raise QueryFailedError(result.complaint)
        return list(form.rows(result.stdout))


def _records_from_log(
    path: str, open_log: Callable[[], OpenFile], jobs: Sequence[AccountingQuery], user: str
) -> Iterator[SchedulerRecord]:
    """Yield a record for each of the jobs that use this log.

    The record is not final if the log cannot be read, lacks the job, or has only an older job with
    the same id.
    """
    try:
        logged = logs.read(open_log(), {job.native_id for job in jobs})
        why = f"it is not in {path}"
    except (FileNotFoundError, NotADirectoryError) as error:
        logged, why = {}, f"cannot read its log {describe(error)}"
    except OSError as error:
        yield from (unreadable_log(job.native_id, error) for job in jobs)
        return
    for job in jobs:
        record = logged[job.native_id].to_record(user) if job.native_id in logged else None
        if record is None or (record.queued_at or job.since) < job.since - CLOCK_SKEW:
            yield logs.undecided_record(job.native_id, why)
        else:  # The log's submit time is by qsub's clock, so it would not match the queue's.
            yield record._replace(queued_at=None)


def _ended_jobs(host: Host, native_ids: Collection[str], pattern: str) -> Iterator[AdoptableJob]:
    """Yield the jobs to adopt that are found in their logs, whose paths the pattern gives."""
    user, by_log = host.user.name, defaultdict(set)
    for id_ in native_ids:
        by_log[output_patterns.expand(pattern, own_id=id_, name="", user=user, hosts=None)].add(id_)
    for path, open_log in streams.open_each(host, by_log):
        try:
            found = logs.read(open_log(), by_log[path]).values()
        except OSError as error:
            problem = f"job {min(by_log[path])} is not in the queue, and its log cannot be read"
            raise InputError(f"{problem}: {describe(error)}") from None
        yield from (listings.from_log(logged, path, user) for logged in found)
