"""The `gridengine` adapter decides which commands are run, and in what environment."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

from tracker.core.arrays import MAX_JOBS, spans_by_array, whole_of
from tracker.core.errors import InputError
from tracker.core.records import AdoptableJob, Rejected, SchedulerRecord, SubmitResult
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.hosts.operations import Write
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
from tracker.schedulers.commands import ActionCommand, CommandScheduler, trusted
from tracker.schedulers.gridengine import (
    accounting,
    adoption,
    listings,
    options,
    resources,
    responses,
    site_checks,
    syntax,
)
from tracker.schedulers.gridengine import submission as qsub
from tracker.schedulers.gridengine.default_files import DefaultFiles
from tracker.schedulers.gridengine.qacct import Qacct
from tracker.schedulers.gridengine.qstat import IDS, Qstat
from tracker.schedulers.gridengine.settings import GridEngineSettings
from tracker.schedulers.job_options import Size
from tracker.schedulers.responses import not_set_up
from tracker.schedulers.site_facts import SiteFact

_USUAL_LARGEST_ARRAY = 75_000


def _as_targets(native_ids: Sequence[str]) -> list[str]:
    """Return ids as Grid Engine writes them, with each run of an array's tasks as one range."""
    return [f"{job}.{span}" if span else job for job, span in spans_by_array(native_ids)]


_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("qdel", (), _as_targets),
    Action.HOLD: ActionCommand("qhold", ("-h", "u"), _as_targets),
    Action.RELEASE: ActionCommand("qrls", ("-h", "u"), _as_targets),
}


class GridEngine(CommandScheduler[GridEngineSettings]):
    """This adapter drives Grid Engine, which has one realm. The task `7.3` has the id `7_3`."""

    Settings = GridEngineSettings
    title = "Grid Engine"
    id_format = IDS
    ids_per_action = 5000
    action_commands = _ACTION_COMMANDS
    splits_arrays = True
    no_requeue_options = ("-r n",)
    query_commands = ("qstat", "qacct")
    server_variables = ("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT")
    variables = SchedulerVariables(
        task="SGE_TASK_ID",
        shape=("SGE_TASK_FIRST", "SGE_TASK_LAST", "SGE_TASK_STEPSIZE"),
        name="JOB_NAME",
        native_id="JOB_ID",
        reserved_statuses=accounting.RESERVED_STATUSES,
    )

    @cached_property
    def _array_limit(self) -> SiteFact[int]:
        return SiteFact(self._ask_for_array_limit, _USUAL_LARGEST_ARRAY)

    @cached_property
    def _default_files(self) -> DefaultFiles:
        return DefaultFiles(self.host)

    @cached_property
    def _qstat(self) -> Qstat:
        return Qstat(lambda words: self.run([*self.settings.commands.qstat, *words]), self.host)

    @cached_property
    def _qacct(self) -> Qacct:
        qacct = self.settings.commands.qacct
        return Qacct(lambda words: self.run([*qacct, *words]), self.host, self.settings)

    def needed_commands(self) -> dict[str, Sequence[str]]:
        """Leave out qconf, which only `doctor` uses."""
        unneeded = ("qconf",) if self.settings.accounting else ("qconf", "qacct")
        return {k: v for k, v in super().needed_commands().items() if k not in unneeded}

    def command_environment(self) -> Mapping[str, str]:
        """Set the time zone to UTC, because the commands print local times with no offset."""
        return {**self.environment, "TZ": "UTC", "LC_ALL": "C"}

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        native = options.interpret(
            request,
            script,
            environment,
            self.host,
            self._default_files,
            default_output=self.settings.default_output == "scheduler",
        )
        # Refuse a size that cannot be asked for now, and not later when the job is submitted.
        resources.with_size(syntax.parse(native.options), Size.of_request(request), self.settings)
        return native

    def directives_for(self, script: Script, spec: Spec) -> Sequence[str]:
        """Leave out all directives, since qsub is not given the wrapper to read."""
        return ()

    def separate_options(self, options: Sequence[str]) -> Sequence[str]:
        return [shlex.join(option.words) for option in syntax.parse(options).items]

    def resources_in(self, given: Sequence[str], /) -> Mapping[str, str]:
        return resources.set_by(syntax.parse_given(given), self.settings)

    def setup_for(self, spec: Spec) -> JobSetup:
        return options.job_setup(spec)

    def largest_array(self, realm: str) -> int:
        return self._array_limit.of(realm) or MAX_JOBS

    def number_tasks(self, indices: Sequence[int]) -> Sequence[int]:
        return indices if qsub.as_range(indices) else range(1, len(indices) + 1)

    def command_for(self, submission: Submission) -> Sequence[str]:
        files = str(qsub.starter(submission)), str(submission.wrapper)
        return [*self.settings.commands.qsub, *qsub.flags(submission, self.settings), *files]

    def submit(self, submission: Submission) -> SubmitResult:
        try:
            argv = self.command_for(submission)
            self.host.do(Write(qsub.starter(submission), qsub.STARTER))
        except InputError as error:  # A replay may have changed the job's size.
            return Rejected(str(error))
        except OSError as error:
            return not_set_up(error)
        return self.run_submit_command(
            argv,
            partial(responses.to_submission, is_array=bool(submission.tasks)),
            env=qsub.environment(submission, self.environment),
            cwd=qsub.directory(submission),
        )

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        return self._qstat.poll([self.host.user.name, *sorted(uids)])

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        found = self._qacct.verdicts(jobs)
        known = {record.native_id for record in found}
        return [*found, *self._qstat.hidden([job for job in jobs if job.native_id not in known])]

    def accounting_lags(self) -> bool:
        return self.settings.accounting

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        if not self.settings.accounting:
            raise NoUsageError("the cluster has no accounting")
        return self._qacct.usage(jobs)

    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        return responses.to_action(self.run_action(action, realm, ids), ids)

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        IDS.check_adoptable(native_ids)
        wanted = {native_id.replace(".", "_") for native_id in native_ids}
        live = self._qstat.find(set(map(whole_of, wanted)))
        listed = {record.native_id for record, _ in live}
        submitted = {whole_of(record.native_id): record.queued_at for record, _ in live}
        ended = self._qacct.find(set(map(whole_of, wanted - listed)), submitted)
        found = [
            *adoption.of_queue(live, self.host),
            *(job for job in ended if job.native_id not in listed),
        ]
        return [job for job in found if {job.native_id, whole_of(job.native_id)} & wanted]

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        live = self._qstat.describe(["*" if all_users else self.host.user.name])
        return adoption.of_queue(live, self.host)

    def can_never_start(self, detail: str) -> bool:
        return detail.startswith("E")

    def check_health(self) -> str:
        self.queue("")
        try:
            has_accounting = self._qacct.has_file()
        except QueryFailedError as error:
            hint = "if it never answers here, set accounting = false"
            raise QueryFailedError(f"qstat answers, but qacct does not ({hint}): {error}") from None
        answers = "qstat answers; there is no accounting yet"
        return "; ".join(
            ["qstat and qacct answer" if has_accounting else answers, *self._check_site()]
        )

    def _check_site(self) -> list[str]:
        qconf = self.settings.commands.qconf
        try:
            complexes = trusted(self.run([*qconf, "-sc"]), listings.WARNING)
            listed = self.run([*qconf, "-spl"])  # It fails if the site has no such environment.
        except QueryFailedError as error:
            return [f"the names of its resources were not checked: {error}"]
        environments = [] if listed.status else listed.stdout.split()
        table = f"clusters.{self.name}"
        return list(site_checks.remarks(self.settings, table, environments, complexes))

    def _ask_for_array_limit(self, _realm: str) -> int:
        """Return `max_aj_tasks`. A site may not let users run qconf, so its default is assumed."""
        with suppress(QueryFailedError):
            config = self.run([*self.settings.commands.qconf, "-sconf"]).stdout
            if told := re.search(r"^max_aj_tasks +([0-9]{1,9})$", config, re.MULTILINE):
                return int(told[1])
        return _USUAL_LARGEST_ARRAY
