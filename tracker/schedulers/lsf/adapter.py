"""The `lsf` adapter decides which commands are run, and in what environment."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from tracker.core.arrays import spans_by_array, whole_of
from tracker.core.errors import InputError
from tracker.core.records import (
    AdoptableJob,
    Phase,
    Rejected,
    SchedulerRecord,
    SubmitResult,
    TryLater,
)
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import SchedulerVariables
from tracker.jobfiles.wrapper_env import JobSetup
from tracker.schedulers.base import (
    AccountingQuery,
    ActionFailure,
    NativeOptions,
    NoUsageError,
    QueryFailedError,
    Submission,
)
from tracker.schedulers.commands import ActionCommand, CommandScheduler
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.job_options import Size, words_of
from tracker.schedulers.lsf import bhist, bjobs, options, records, resources, responses, syntax
from tracker.schedulers.lsf import submission as bsub
from tracker.schedulers.lsf.bjobs import Row
from tracker.schedulers.lsf.settings import LsfSettings
from tracker.system.shell import NotStartedError

_NUMBER = "[1-9][0-9]{0,9}"
"""To LSF's commands, the id 0 means every job."""
_IDS = IdFormat(
    re.compile(rf"{_NUMBER}(_{_NUMBER})?"),
    "an LSF job, such as 7 or 7[1]",
    adoptable=re.compile(rf"{_NUMBER}(_{_NUMBER}|\[{_NUMBER}\])?"),
)
_IDS_PER_QUERY = 1000
_STARTED = (Phase.RUNNING, Phase.SUSPENDED)


def _as_targets(native_ids: Sequence[str]) -> list[str]:
    """Return ids as LSF writes them, with each run of an array's tasks as one range."""
    return [f"{job}[{span}]" if span else job for job, span in spans_by_array(native_ids)]


_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("bkill", (), _as_targets),
    Action.HOLD: ActionCommand("bstop", (), _as_targets),
    Action.RELEASE: ActionCommand("bresume", (), _as_targets),
}


class Lsf(CommandScheduler[LsfSettings]):
    """This adapter drives LSF, which has one realm. The task `7[3]` has the id `7_3`.

    Jobs are released only after a poll, which also finds any spare copy that bsub has left.
    """

    Settings = LsfSettings
    title = "LSF"
    id_format = _IDS
    ids_per_action = 1000
    action_commands = _ACTION_COMMANDS
    splits_arrays = True
    no_requeue_options = ("-rn",)
    default_variables = ("LSB_DEFAULT",)
    query_commands = ("bjobs", "bhist")
    server_variables = ("LSF_ENVDIR",)
    variables = SchedulerVariables(
        task="LSB_JOBINDEX",
        shape=(None, "LSB_JOBINDEX_END", "LSB_JOBINDEX_STEP"),
        name="LSB_JOBNAME",
        native_id="LSB_JOBID",
    )
    _has_refused_an_index = False
    """LSF limits an array's highest index, so fewer tasks help only if they are numbered from 1."""

    def needed_commands(self) -> dict[str, Sequence[str]]:
        commands = super().needed_commands().items()
        return {
            name: argv for name, argv in commands if name != "bhist" or self.settings.event_logs
        }

    def command_environment(self) -> Mapping[str, str]:
        """Set the time zone to UTC, because the commands print local times with no offset."""
        return {**self.environment, **bsub.ONE_TRY, "TZ": "UTC", "LSB_DISPLAY_YEAR": "Y"}

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        default_output = self.settings.default_output == "scheduler"
        native = options.interpret(request, script, self.host, default_output=default_output)
        # Refuse a size that cannot be asked for now, and not later when the job is submitted.
        resources.with_size(syntax.parse(native.options), Size.of_request(request), self.settings)
        return native

    def directives_for(self, script: Script, spec: Spec) -> Sequence[str]:
        """Leave out all directives, since bsub is not given the wrapper to read."""
        return ()

    def separate_options(self, options: Sequence[str]) -> Sequence[str]:
        return list(map(shlex.join, syntax.each(syntax.parse(options))))

    def resources_in(self, given: Sequence[str], /) -> Mapping[str, str]:
        return resources.set_by(syntax.parse(words_of(given)))

    def setup_for(self, spec: Spec) -> JobSetup:
        return options.job_setup(spec)

    def largest_array(self, realm: str) -> int:
        return self.settings.max_array_size

    def number_tasks(self, indices: Sequence[int]) -> Sequence[int]:
        keeps_own = not self._has_refused_an_index and bsub.can_number(indices, self.settings)
        return indices if keeps_own else range(1, len(indices) + 1)

    def command_for(self, submission: Submission) -> Sequence[str]:
        return [*self.settings.commands.bsub, *bsub.flags(submission, self.settings)]

    def submit(self, submission: Submission) -> SubmitResult:
        try:
            program, *arguments = self.command_for(submission)
            program = self.host.find_program(program)  # The submitter's PATH may have another.
        except InputError as error:  # A replay may have changed the job's size.
            return Rejected(str(error))
        except NotStartedError as error:
            return TryLater(str(error), outage=True)
        result = self.run_submit_command(
            [program, *arguments],
            partial(responses.to_submission, tasks=len(submission.tasks)),
            env=bsub.environment(submission, self.environment),
            cwd=submission.origin.directory or submission.spec.workdir,  # It becomes LS_SUBCWD.
            stdin=bsub.script(submission),
        )
        if isinstance(result, TryLater) and result.max_tasks is not None:
            self._has_refused_an_index = True
        return result

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        """List the jobs that have not ended. bjobs takes one user at a time."""
        users = sorted({self.host.user.name, *uids})
        found = self._records(row for user in users for row in self._list(user, bjobs.FOR_POLLS))
        return [record for record in found if not record.phase.final]

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Ask bjobs, and then bhist about the jobs that ended longer ago than `CLEAN_PERIOD`."""
        wanted = {job.native_id for job in jobs}
        found = list(map(_unless_live, self._records(self._describe(wanted, bjobs.FOR_ENDS))))
        forgotten = wanted - {record.native_id for record in found}
        try:
            found += [r for r in self._records(self._recall(forgotten)) if r.native_id in forgotten]
        except QueryFailedError as error:  # This must not hold up the jobs that bjobs knows.
            why = f"bjobs has forgotten it, and bhist failed: {error}"
            found += [SchedulerRecord(id_, Phase.UNREADABLE, why) for id_ in forgotten]
        return found

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Ask bhist, because bjobs does not say which run its figures are of."""
        if not self.settings.event_logs:
            raise NoUsageError("bjobs gave no figures, and bhist is not used")
        rows = self._recall(job.native_id for job in jobs)
        # bjobs may have given the submit time without seconds, so it would not match this one.
        return [
            record._replace(restarts=int(row["RUNS"]) - 1, queued_at=None)
            for row, record in zip(rows, self._records(rows), strict=True)
            if record.usage
        ]

    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        if action is not Action.HOLD:
            return responses.to_action(self.run_action(action, realm, ids), ids)
        # bstop suspends a job that is running. So it is sent only to jobs that still wait, and is
        # undone for any that started in between.
        if not (waiting := self._in_phase(ids, Phase.QUEUED)):
            return {}
        failures = responses.to_action(self.run_action(action, realm, waiting), waiting)
        if started := self._in_phase(waiting, *_STARTED):
            failures |= self.act_on(Action.RELEASE, realm, started)
        return failures

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        _IDS.check_adoptable(native_ids)
        wanted = {native_id.replace("[", "_").rstrip("]") for native_id in native_ids}
        known = self._adoptable(self._describe(wanted, bjobs.FOR_ADOPTION))
        forgotten = wanted - {id_ for it in known for id_ in (it.native_id, whole_of(it.native_id))}
        # Of the jobs that have had one id, the latest is meant.
        latest = {it.native_id: it for it in (*self._adoptable(self._recall(forgotten)), *known)}
        return [job for id_, job in latest.items() if {id_, whole_of(id_)} & wanted]

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        user = "all" if all_users else self.host.user.name
        return self._adoptable(self._list(user, bjobs.FOR_ADOPTION))

    def can_never_start(self, detail: str) -> bool:
        return records.can_never_start(detail)

    def check_health(self) -> str:
        self._list(self.host.user.name, bjobs.FOR_ADOPTION)  # An old LSF lacks some of the fields.
        if not self.settings.event_logs:
            return "bjobs answers; bhist is not used"
        try:
            bhist.parse(self.run([*self.settings.commands.bhist, "-a", "-l", "-n", "1", "1"]))
        except QueryFailedError as error:
            hint = "if it never answers here, set event_logs = 0"
            raise QueryFailedError(f"bjobs answers, but bhist does not ({hint}): {error}") from None
        return "bjobs and bhist answer"

    def _in_phase(self, native_ids: Sequence[str], *phases: Phase) -> list[str]:
        now = self._records(self._describe(native_ids, bjobs.FOR_POLLS))
        matching = {record.native_id for record in now if record.phase in phases}
        return [native_id for native_id in native_ids if native_id in matching]

    def _list(self, user: str, fields: Sequence[str]) -> list[Row]:
        return bjobs.parse(self.run([*self._bjobs(fields), "-u", user]))

    def _describe(self, native_ids: Iterable[str], fields: Sequence[str]) -> list[Row]:
        """Return what bjobs knows of these jobs, and of the other tasks of their arrays."""
        return [
            row
            for numbers in _numbers_of(native_ids)
            for row in bjobs.parse(self.run([*self._bjobs(fields), "-a", *numbers]), numbers)
        ]

    def _recall(self, native_ids: Iterable[str]) -> list[Row]:
        """Return what bhist knows of these jobs, and of the other tasks of their arrays."""
        if not self.settings.event_logs:
            return []
        command = [*self.settings.commands.bhist, "-a", "-l", "-n", str(self.settings.event_logs)]
        batches = _numbers_of(native_ids)
        return [row for numbers in batches for row in bhist.parse(self.run([*command, *numbers]))]

    def _bjobs(self, fields: Sequence[str]) -> list[str]:
        return [*self.settings.commands.bjobs, "-json", "-o", " ".join(fields)]

    def _records(self, rows: Iterable[Row]) -> list[SchedulerRecord]:
        user, now = self.host.user.name, datetime.now(UTC)
        return [records.record(row, user, now) for row in rows]

    def _adoptable(self, rows: Iterable[Row]) -> list[AdoptableJob]:
        user, now = self.host.user, datetime.now(UTC)
        return [records.adoptable_job(row, user, now) for row in rows]


def _numbers_of(native_ids: Iterable[str]) -> Iterable[Sequence[str]]:
    return _IDS.batches(sorted(map(whole_of, native_ids)), _IDS_PER_QUERY)


def _unless_live(record: SchedulerRecord) -> SchedulerRecord:
    """Keep a job from being taken for lost while bjobs still has it, if only when asked by id."""
    if record.phase.final or record.phase is Phase.ENDING:
        return record
    detail = f"bjobs does not list it, but has it as {record.detail}"
    return record._replace(phase=Phase.UNREADABLE, detail=detail)
