"""The `pbs` adapter decides which commands are run, and in what environment."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial

from pydantic import Field

from tracker.core.arrays import as_progression
from tracker.core.errors import InputError
from tracker.core.records import AdoptableJob, Phase, Rejected, SchedulerRecord, SubmitResult
from tracker.core.request import Request, Word
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.core.validation import Argv, Strict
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
from tracker.schedulers.commands import ActionCommand, CommandScheduler, CommandSettings
from tracker.schedulers.ids import IdFormat
from tracker.schedulers.job_options import Size
from tracker.schedulers.pbs import options, output, records, resources, responses, routing, subjobs
from tracker.schedulers.pbs import submission as qsub
from tracker.schedulers.pbs.output import Attributes, NoHistoryError

_IDS = IdFormat(re.compile(output.ID), "a PBS job, such as 7, 7.server, 7[] or 7[1]")
_IDS_PER_QUERY = 1000
_USUAL_LARGEST_ARRAY = 10_000
_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("qdel"),
    Action.HOLD: ActionCommand("qhold", ["-h", "u"]),
    Action.RELEASE: ActionCommand("qrls", ["-h", "u"]),
}


class Commands(Strict):
    qsub: Argv = ("qsub",)
    qselect: Argv = ("qselect",)
    qstat: Argv = ("qstat",)
    qhold: Argv = ("qhold",)
    qrls: Argv = ("qrls",)
    qdel: Argv = ("qdel",)


class PbsSettings(CommandSettings):
    gpu_resource: Word = "ngpus"
    gpu_type_resource: Word | None = None
    commands: Commands = Field(default_factory=Commands)


class Pbs(CommandScheduler[PbsSettings]):
    """This adapter drives PBS.

    A realm is the server of a destination such as `workq@server`, or is empty for the default
    server.
    """

    Settings = PbsSettings
    no_requeue_options = ("-r n",)
    title = "PBS"
    ids_per_action = 200  # qhold and qrls open a new connection for each id.
    id_format = _IDS
    action_commands = _ACTION_COMMANDS
    query_commands = ("qselect", "qstat")
    server_variables = ("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER")
    variables = SchedulerVariables(
        task="PBS_ARRAY_INDEX", name="PBS_JOBNAME", native_id="PBS_JOBID", is_id_of_task=True
    )
    splits_arrays = True
    holds_single_tasks = False

    @cached_property
    def _moved_jobs(self) -> defaultdict[str, set[str]]:
        """Return each realm's live jobs that qselect omits, because another server has them."""
        return defaultdict(set)

    @property
    def _user(self) -> str:
        return self.host.user.name

    @property
    def _gpu(self) -> resources.GpuNames:
        return resources.GpuNames(self.settings.gpu_resource, self.settings.gpu_type_resource)

    def command_environment(self) -> Mapping[str, str]:
        """Set the time zone to UTC, because qstat prints local times with no offset."""
        return {**self.environment, "TZ": "UTC"}

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        default_files = self.settings.default_output == "scheduler"
        native = options.interpret(
            request, script, environment, self.host, default_files=default_files
        )
        # Refuse a size that PBS cannot be given now, and not later when the job is submitted.
        size = Size.of_request(request)
        resources.with_size(options.Options.parse(native.options).resources, size, self._gpu)
        return native

    def directives_for(self, script: Script, spec: Spec) -> Sequence[str]:
        """Leave out the `#PBS` lines, which `interpret` has moved into the job's options."""
        return [line for line in script.directives if not line.startswith(options.PREFIX)]

    def separate_options(self, options: Sequence[str]) -> Sequence[str]:
        return list(map(shlex.join, zip(options[::2], options[1::2], strict=True)))

    def setup_for(self, spec: Spec) -> JobSetup:
        return options.job_setup(spec.scheduler_options)

    def largest_array(self, realm: str) -> int:
        """Return PBS's default. A server or a queue that allows fewer says so when it refuses."""
        return self.settings.max_array_size or _USUAL_LARGEST_ARRAY

    def can_be_array(self, spec: Spec, script: Script | None, indices: Sequence[int]) -> bool:
        return len(indices) > 1 and options.is_rerunnable(spec.scheduler_options)

    def limits_array(self, spec: Spec) -> bool:
        return super().limits_array(spec) and options.is_rerunnable(spec.scheduler_options)

    def number_tasks(self, indices: Sequence[int]) -> Sequence[int]:
        return as_progression(indices) or range(len(indices))

    def task_id(self, native_id: str, index: int) -> str:
        return native_id.replace("[]", f"[{index}]")

    def array_of(self, native_id: str) -> str | None:
        return subjobs.array_of(native_id)

    def command_for(self, submission: Submission) -> Sequence[str]:
        return [*self.settings.commands.qsub, *qsub.arguments(submission, self._gpu)]

    def submit(self, submission: Submission) -> SubmitResult:
        try:
            argv = self.command_for(submission)
        # A replay may have changed the job's size since it was checked.
        except InputError as error:
            return Rejected(str(error))
        routing.note_destination(
            self.host, submission.scheduler_log, qsub.destination(submission.spec)
        )
        return self.run_submit_command(
            argv,
            partial(
                responses.to_submission, realm=submission.spec.realm, tasks=len(submission.tasks)
            ),
            env=qsub.environment(submission, self.environment),
            cwd=submission.spec.workdir,  # This becomes the job's PBS_O_WORKDIR.
        )

    def queue(self, realm: str, uids: Collection[str] = ()) -> list[SchedulerRecord]:
        listed = self._qselect(realm, [self._user, *sorted(uids)])
        jobs = self._qstat([*listed, *self._moved_jobs[realm]], "-t")
        self._moved_jobs[realm] &= jobs.keys() - listed
        return [records.record(*job, self._user, realm) for job in subjobs.in_queue(jobs)]

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        native_ids = [job.native_id for job in jobs]
        try:
            # With a history, only a subjob that never ran has no record of its own.
            history = subjobs.without_invented(self._qstat(native_ids, "-x"))
        except NoHistoryError:
            history = self._qstat(native_ids)
        queues = routing.Routing(
            lambda flags: self.run([*self.settings.commands.qstat, *flags]), realm
        )
        found = []
        for id_, job in history.items():
            found.append(
                record := queues.explain_ended(records.record(id_, job, self._user, realm), job)
            )
            if not (record.phase.final or records.is_refused(job)):
                self._moved_jobs[realm].add(id_)
        forgotten = {
            query.native_id: query.scheduler_log
            for query in jobs
            if query.scheduler_log and query.native_id not in history
        }
        destinations = routing.noted_destinations(self.host, forgotten)
        suspicions = (queues.explain_forgotten(*job) for job in destinations.items())
        return [*found, *filter(None, suspicions)]

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        try:
            history = self._qstat([job.native_id for job in jobs], "-x")
        except NoHistoryError:
            raise NoUsageError("the server keeps no job history") from None
        return [
            records.record(id_, job, self._user, realm)
            for id_, job in subjobs.without_invented(history).items()
        ]

    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        if action is Action.HOLD:
            # qhold would checkpoint and stop a running job, and the last poll may be long ago.
            current = (records.record(*job, self._user) for job in self._qstat(ids).items())
            # The running subjobs of an array are not affected.
            ids = [it.native_id for it in current if it.phase is Phase.QUEUED or it.detail == "B"]
        return responses.to_action(self.run_action(action, realm, ids), ids) if ids else {}

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        """Find jobs to adopt. A whole array is adopted as one job, and so is a single subjob."""
        _IDS.check_adoptable(native_ids)
        jobs = self._history(native_ids)
        for job in filter(records.is_refused, jobs.values()):
            raise QueryFailedError(job["comment"])
        jobs = self._with_tracked_arrays_expanded(jobs)
        return [records.adoptable_job(*job, self._user) for job in jobs.items()]

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        listed = self._qselect("", [] if all_users else [self._user])
        jobs = self._with_tracked_arrays_expanded(self._qstat(listed)).items()
        return [
            records.adoptable_job(id_, job, self._user)
            for id_, job in jobs
            if not records.is_refused(job)
        ]

    def can_never_start(self, detail: str) -> bool:
        return "Can Never Run" in detail

    def check_health(self) -> str:
        self.queue("")
        try:
            self._qstat(["0"], "-x")
        except NoHistoryError:
            return "qselect and qstat answer; there is no job history"
        return "qselect and qstat answer, with job history"

    def _with_tracked_arrays_expanded(self, jobs: dict[str, Attributes]) -> dict[str, Attributes]:
        """Replace each array that has a token by its subjobs, which are tracked one by one."""
        arrays = {id_ for id_, job in jobs.items() if "[]" in id_ and records.token_of(id_, job)}
        expanded = jobs | (self._history(sorted(arrays), "-t") if arrays else {})
        return {id_: job for id_, job in subjobs.completed(expanded) if id_ not in arrays}

    def _qselect(self, realm: str, users: Sequence[str]) -> list[str]:
        """Return the ids of these users' live jobs, or of everyone's if no user is given.

        qstat cannot select them itself, because its `-u` turns its JSON into a table.
        """
        arguments = ["-u", ",".join(users)] if users else []
        arguments += ["-q", f"@{realm}"] if realm else []
        return output.parse_qselect(self.run([*self.settings.commands.qselect, *arguments]))

    def _history(self, native_ids: Sequence[str], *flags: str) -> dict[str, Attributes]:
        """Return these jobs' attributes, including ended jobs if the server keeps a history."""
        try:
            return self._qstat(native_ids, "-x", *flags)
        except NoHistoryError:
            return self._qstat(native_ids, *flags)

    def _qstat(self, native_ids: Iterable[str], *flags: str) -> dict[str, Attributes]:
        """Return the jobs' attributes by id.

        A job is left out only if qstat explicitly calls it unknown or finished. If qstat says
        nothing about a job, raise `QueryFailedError`. A job that qstat refuses to describe is
        returned in an unknown state, so that the other jobs are still settled.

        `-E` sends many ids in one request, but is silent about those that have no job. Those ids
        are queried again in the text form, in which every release answers for each id.
        """
        qstat, jobs = [*self.settings.commands.qstat, "-f", *flags], {}
        for ids in _IDS.batches(native_ids, _IDS_PER_QUERY):
            reply = output.parse_json(self.run([*qstat, "-E", "-F", "json", *ids]))
            jobs.update(reply.jobs)
            if rest := reply.unanswered(ids):
                reply = output.parse_text(self.run([*qstat, *rest]))
                jobs |= {
                    id_: records.refused_job(why, self._user) for id_, why in reply.refused.items()
                }
                jobs.update(reply.jobs)
                if unread := reply.unanswered(rest):
                    raise QueryFailedError(f"qstat gave no readable answer about {unread[0]}")
        return jobs
