"""The `slurm` adapter decides which commands are run, and in what environment."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import PurePath

from tracker.core.arrays import whole_of
from tracker.core.errors import InputError
from tracker.core.records import (
    Accepted,
    AdoptableJob,
    Rejected,
    SchedulerRecord,
    SubmitResult,
    TryLater,
)
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import Launch, SchedulerVariables
from tracker.schedulers.base import (
    AccountingQuery,
    ActionFailure,
    NativeOptions,
    NoUsageError,
    QueryFailedError,
    Submission,
)
from tracker.schedulers.commands import ActionCommand, CommandScheduler
from tracker.schedulers.site_facts import SiteFact
from tracker.schedulers.slurm import (
    batch_script,
    dependencies,
    job_fields,
    options,
    records,
    responses,
    usage,
)
from tracker.schedulers.slurm import submission as sbatch
from tracker.schedulers.slurm.queries import (
    IDS,
    IDS_PER_QUERY,
    Queries,
    job_filter,
    random_separator,
    realm_arguments,
)
from tracker.schedulers.slurm.queue import Queue
from tracker.schedulers.slurm.settings import SlurmSettings
from tracker.system.shell import CommandError

_DEFAULT_MAX_ARRAY_SIZE = 1001
_FIRST_TO_CREATE_DIRECTORIES = (23, 2)
_FIRST_FEDERATED_ID = 2**26
"""The bits of a job's id from this one up name its cluster in a federation."""

_FILTER_VARIABLES = ("SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_DEBUG")
"""Variables with these prefixes would hide jobs from a query, or make an action do nothing."""
_NEVER_STARTS = re.compile(
    r"BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|Partition(TimeLimit|NodeLimit|Config)|MaxMemPerLimit|ReservationInvalid"
    r"|(QOS|Assoc)(Max\w+Per(Job|Node)|Min[A-Z])"
)
"""A pending job whose reason matches this pattern will not start by waiting."""
_BASIC = re.compile(r"^PriorityType\s*= priority/basic$", re.MULTILINE)
_ORDERED_BY_ID = re.compile(r"singleton|--prio", re.IGNORECASE)
"""A singleton waits for the jobs with lower ids, and ids decide between priorities that are set."""
_ACTION_COMMANDS = {
    Action.CANCEL: ActionCommand("scancel"),
    # If an operator ran a plain `hold`, the job's owner could not release the job.
    Action.HOLD: ActionCommand("scontrol", ["uhold"], lambda ids: [",".join(ids)]),
    Action.RELEASE: ActionCommand("scontrol", ["release"], lambda ids: [",".join(ids)]),
}


class Slurm(CommandScheduler[SlurmSettings]):
    """This adapter drives Slurm.

    A realm is a name that `--clusters` takes, or is empty for the default cluster.
    """

    Settings = SlurmSettings
    title = "Slurm"
    is_slurm = True
    passes_on_group = True
    no_requeue_options = ("--no-requeue",)
    may_read_users_script = True
    reports_memory = True
    id_format = IDS
    action_commands = _ACTION_COMMANDS
    query_commands = ("squeue", "sacct")
    server_variables = ("SLURM_CONF", "SLURM_CONF_SERVER")
    variables = SchedulerVariables(
        run="SLURM_RESTART_COUNT", task="SLURM_ARRAY_TASK_ID", name="SLURM_JOB_NAME"
    )
    default_variables = ("SBATCH_", "SLURM_CLUSTERS")
    scontrol_for_job: Callable[[job_fields.JobFields], Sequence[str]] | None = None
    """A source sets this if the site's scontrol command differs from job to job."""

    @property
    def _queries(self) -> Queries:
        return Queries(self.run, self.host, self.settings)

    @cached_property
    def _queues(self) -> dict[str, Queue]:
        """Return the queue of the last poll, for each realm that has been polled."""
        return {}

    @cached_property
    def _has_accounting(self) -> SiteFact[bool]:
        return SiteFact(self._ask_for_accounting, False)

    @cached_property
    def _array_limit(self) -> SiteFact[int]:
        return SiteFact(
            lambda realm: responses.largest_array(self._queries.config(realm)),
            _DEFAULT_MAX_ARRAY_SIZE,
        )

    @cached_property
    def _gathers_nothing(self) -> SiteFact[bool]:
        """Return whether Slurm measures no job. In sacct, such a cluster seems only to lag."""
        return SiteFact(lambda realm: usage.gathers_nothing(self._queries.config(realm)), False)

    @cached_property
    def _is_first_in_first_out(self) -> SiteFact[bool]:
        """Return whether each release gives a job a lower priority than the one before.

        With `priority/multifactor`, like jobs have the same priority, and their ids decide.
        """
        return SiteFact(lambda realm: bool(_BASIC.search(self._queries.config(realm))), False)

    @cached_property
    def _unseen_priorities(self) -> set[str]:
        """Return the ids of the jobs that were submitted with `--priority` since the last poll."""
        return set()

    @cached_property
    def _unseen_tasks(self) -> defaultdict[str, dict[str, set[str]]]:
        """Return the tasks' ids of each array that was submitted since its realm's last poll."""
        return defaultdict(dict)

    def needed_commands(self) -> dict[str, Sequence[str]]:
        needed = super().needed_commands()
        if not self.settings.accounting:
            del needed["sacct"]
        if self.scontrol_for_job:
            one, other = (self.scontrol_for_job(job) for job in job_fields.TWO_UNLIKE_JOBS)
            needed["scontrol"] = one
            if one[0] != other[0]:  # The program itself depends on the job.
                del needed["scontrol"]
        return needed

    def command_environment(self) -> Mapping[str, str]:
        environment = {
            k: v for k, v in self.environment.items() if not k.startswith(_FILTER_VARIABLES)
        }
        # Without TZ, the C library checks /etc/localtime again for each time that is printed.
        return environment | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC0"}

    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        flags = options.as_flags(request.scheduler_options)
        found = options.read(options.directive_lines(script) if script else (), flags, environment)
        output = found.get("output")
        if output is None and self.settings.default_output == "scheduler":
            output = options.default_output(is_array=bool(request.array) or "array" in found)
        return NativeOptions(
            options=flags,
            name=found.get("job-name"),
            workdir=found.get("chdir"),
            output=output,
            error=found.get("error"),
            hold="hold" in found or found.get("priority") == "0",
            has_dependency="dependency" in found,
            realm=found.get("clusters", ""),
            destination=(
                request.partition or found.get("partition"),
                request.account or found.get("account"),
                found.get("qos"),
            ),
            array=found.get("array"),
        )

    def resources_in(self, given: Sequence[str], /) -> Mapping[str, str]:
        return options.resources_in(options.as_flags(given))

    def launch_for(
        self, script: Script | None, spec: Spec, environment: Mapping[str, str]
    ) -> Launch:
        """Leave out the wrapper where accounting makes its exit file unnecessary.

        A command keeps it, since sbatch's own `--wrap` puts a shell in between too.
        """
        use_wrapper = self.settings.wrapper
        if use_wrapper is None:
            use_wrapper = script is None or not self._has_accounting.of(spec.realm)
        if use_wrapper:
            return Launch.WRAPPER
        if script is None or batch_script.needs_launcher(script, spec, environment):
            return Launch.LAUNCHER
        return Launch.DIRECT

    def submit(self, submission: Submission) -> SubmitResult:
        try:
            if failure := self._find_failed_dependency(submission.spec):
                return Rejected(failure)
        except QueryFailedError as error:
            return TryLater(f"cannot check the job's --dependency: {error}")
        return batch_script.submit(self.host, submission, partial(self._sbatch, submission))

    def command_for(self, submission: Submission) -> Sequence[str]:
        return self._sbatch_command(submission, submission.origin.script or submission.wrapper)

    def largest_array(self, realm: str) -> int:
        return max(self._array_limit.of(realm), 1)

    def queue(self, realm: str, uids: Collection[str] = ()) -> Queue:
        self._unseen_priorities.clear()
        self._unseen_tasks.pop(realm, None)
        self._queues.pop(realm, None)  # Two outputs at once would double the memory used.
        queue = self._queries.queue(realm, [self._queries.user_filter(uids)], self.digests[realm])
        self._queues[realm] = queue
        return queue

    def narrow_queue(self, realm: str, native_ids: Sequence[str], uids: Collection[str]) -> Queue:
        """Ask for these jobs alone. Slurm keeps ended jobs for a while, so none should be absent.

        The controller looks up a single id, but otherwise sends all jobs unless a user is named.
        """
        ids = sorted({*map(whole_of, IDS.keep_valid(native_ids))})
        filters = [f"--jobs={','.join(ids)}"]
        if ids[1:]:
            filters.append(self._queries.user_filter(uids))
        if all(int(id_) < _FIRST_FEDERATED_ID for id_ in ids):
            filters.append("--local")  # This saves the request that asks about a federation.
        found = self._queries.queue(realm, filters)
        if absent := set(native_ids).difference(map(found.native_id, range(len(found)))):
            raise QueryFailedError(f"squeue does not list {min(absent)}")
        return found

    def can_release_unseen(self, native_id: str) -> bool:
        """A job's `--priority` is restored after its release, from what a poll has shown."""
        return whole_of(native_id) not in self._unseen_priorities

    def orders_by_release(self, realm: str) -> bool:
        return self._is_first_in_first_out.of(realm)

    def orders_by_id(self, spec: Spec, script: Script | None) -> bool:
        words = (*spec.scheduler_options, *(script.directives if script else ()))
        return any(map(_ORDERED_BY_ID.search, words))

    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        native_ids = [job.native_id for job in jobs]
        texts = self._queries.sacct(realm, native_ids, records.ACCOUNTING_FIELDS, records.SEPARATOR)
        uid = self.host.user.uid
        return [record for text in texts for record in records.parse_accounting(text, uid)]

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        # Tasks are named one by one, or each query would list the steps of a whole array.
        batches = IDS.batches((job.native_id for job in jobs), IDS_PER_QUERY)
        texts = self._queries.run_sacct(
            realm, batches, usage.FIELDS, records.SEPARATOR, "--noconvert"
        )
        if jobs and not texts:
            raise NoUsageError("the cluster has no accounting")
        found = [record for text in texts for record in usage.parse(text, self.host.user.uid)]
        if found and not any(record.usage for record in found) and self._gathers_nothing.of(realm):
            raise NoUsageError("the cluster gathers no usage, since its JobAcctGatherType is none")
        return found

    def act(
        self, action: Action, realm: str, native_ids: Sequence[str]
    ) -> dict[str, ActionFailure]:
        targets = self._group_whole_arrays(realm, IDS.keep_valid(native_ids))
        failures = super().act(action, realm, list(targets))
        return {id_: failure for target, failure in failures.items() for id_ in targets[target]}

    def act_on(self, action: Action, realm: str, ids: Sequence[str]) -> dict[str, ActionFailure]:
        if action is Action.CANCEL:
            return responses.to_action(self.run_action(action, realm, ids), ids)
        failures: dict[str, ActionFailure] = {}
        _, verb, format_ids = _ACTION_COMMANDS[action]
        for scontrol, its_ids in self._scontrol_commands(realm, ids).items():
            result = self._queries.run(scontrol, realm, [*verb, *format_ids(its_ids)])
            failures |= responses.to_action(result, its_ids)
            if action is Action.RELEASE:
                released = [id_ for id_ in its_ids if id_ not in failures]
                self._restore_priorities(scontrol, realm, released)
        return failures

    def realm_arguments(self, realm: str) -> Sequence[str]:
        return realm_arguments(realm)

    def directives_for(self, script: Script, spec: Spec) -> Sequence[str]:
        return batch_script.directives(script, spec)

    def creates_output_directories(self) -> bool:
        try:
            version = self.run([*self.settings.commands.sbatch, "--version"]).stdout
        except QueryFailedError:
            return False
        return responses.release_in(version) >= _FIRST_TO_CREATE_DIRECTORIES

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        IDS.check_adoptable(native_ids)
        return self.find("", native_ids)

    def find(self, realm: str, native_ids: Sequence[str]) -> list[AdoptableJob]:
        """Return these jobs from the queue, or else from accounting, whoever owns them."""
        return self._queries.find(realm, native_ids)

    def check_adoptable(self, native_id: str) -> None:
        super().check_adoptable(native_id)
        if not 0 < int(whole_of(native_id)) < 2**31:  # squeue would refuse the whole batch.
            raise InputError(f"{native_id!r} is not the id of a Slurm job")

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        return self._queries.list_queue("", None if all_users else "--me")

    def can_never_start(self, detail: str) -> bool:
        return _NEVER_STARTS.search(detail) is not None

    def has_yet_to_check(self, detail: str) -> bool:
        """Return whether the job has no reason yet. It gets one some seconds after its release."""
        return detail == "PENDING"

    def doubt_about(self, submission: Submission) -> str | None:
        """Ask `sbatch --test-only`, which also fails for some jobs that Slurm would let wait."""
        script = submission.spec.script or "--wrap=true"
        try:
            result = self.host.run(
                [*self.settings.commands.sbatch, "--test-only", *sbatch.flags(submission), script],
                env=sbatch.environment(submission, self.environment),
                cwd=sbatch.submission_directory(submission),
            )
        except CommandError:
            return None
        return result.complaint if result.status and "allocation failure" in result.stderr else None

    def check_health(self) -> str:
        self.queue("")
        try:
            outputs = self._queries.sacct("", ["1"], records.ACCOUNTING_FIELDS, records.SEPARATOR)
        except QueryFailedError as error:
            hint = "if it never answers here, set accounting = false"
            raise QueryFailedError(
                f"squeue answers, but sacct does not ({hint}): {error}"
            ) from None
        return "squeue and sacct answer" if outputs else "squeue answers; there is no accounting"

    def _sbatch(self, submission: Submission, script: PurePath) -> SubmitResult:
        realm, command = submission.spec.realm, self._sbatch_command(submission, script)
        result = self.run_submit_command(
            command,
            responses.to_submission,
            env=sbatch.environment(submission, self.environment),
            cwd=sbatch.submission_directory(submission),
            # sbatch passes its own limits and group on to the job.
            limits=submission.limits,
        )
        if isinstance(result, Accepted) and any(records.PRIORITY_PREFIX in it for it in command):
            self._unseen_priorities.add(result.native_id)
        if isinstance(result, Accepted) and submission.array and submission.tasks:
            tasks = {self.task_id(result.native_id, index) for index in submission.array.indices}
            self._unseen_tasks[result.realm][result.native_id] = tasks
        if isinstance(result, Rejected) and submission.tasks and "job array" in result.message:
            self._array_limit.forget(realm)
            if responses.largest_array(config := self._queries.config(realm)) == 0:
                return TryLater("the site has turned arrays off", max_tasks=1)
            # sbatch's refusal does not name the limit.
            return Rejected(result.message + responses.describe_array_limit(config))
        return result

    def _find_failed_dependency(self, spec: Spec) -> str | None:
        """Describe a `--dependency` among the job's flags that Slurm would wrongly take as met.

        A job may reach Slurm long after it was stored, when Slurm has forgotten the job it needs.
        """
        text = options.read((), spec.scheduler_options, {}).get("dependency")
        try:
            conditions = dependencies.parse(text) if text else []
        except InputError:
            return None  # sbatch will judge a form that the tracker does not know.
        if not (ids := [condition.job for condition in conditions if condition.job]):
            return None
        return dependencies.find_forgotten_failure(conditions, self.find(spec.realm, ids))

    def _sbatch_command(self, submission: Submission, script: PurePath | str) -> list[str]:
        argv = [*self.settings.commands.sbatch, *sbatch.flags(submission), str(script)]
        return [*argv, *batch_script.arguments(submission.spec)]

    def _scontrol_commands(self, realm: str, ids: Sequence[str]) -> dict[Sequence[str], list[str]]:
        """Map each scontrol command to the jobs that it is for.

        Where the command depends on the job, one that has left the queue gets none.
        """
        if self.scontrol_for_job is None:
            return {self.settings.commands.scontrol: list(ids)}
        end = random_separator()
        text = self._queries.squeue(realm, [job_filter(ids)], job_fields.queue_format(end))
        listed = job_fields.parse(text, end)
        jobs = {whole_of(job.jobid): job for job in listed} | {job.jobid: job for job in listed}
        commands: dict[Sequence[str], list[str]] = defaultdict(list)
        for id_ in filter(jobs.__contains__, ids):
            commands[tuple(self.scontrol_for_job(jobs[id_]._replace(jobid=id_)))].append(id_)
        return commands

    def _restore_priorities(self, scontrol: Sequence[str], realm: str, ids: Sequence[str]) -> None:
        """Set the `--priority` of jobs that have just been released, since a hold replaces it.

        Slurm refuses this to anyone but an operator, just as it ignores their `--priority`.
        """
        requested, by_priority = self._queue_of(realm).requested_priorities(), defaultdict(list)
        for id_ in ids:
            if priority := requested.get(whole_of(id_)):
                by_priority[priority].append(id_)
        for priority, same in by_priority.items():
            update = ["update", f"JobId={','.join(same)}", f"Priority={priority}"]
            self._queries.run(scontrol, realm, update)

    def _ask_for_accounting(self, realm: str) -> bool:
        """Return whether sacct works."""
        try:
            return bool(self._queries.sacct(realm, ["1"], ["JobID"], records.SEPARATOR))
        except QueryFailedError:
            return False

    def _group_whole_arrays(self, realm: str, native_ids: Sequence[str]) -> dict[str, list[str]]:
        """Map each id to put on the command line to the native ids that it stands for.

        If all of an array's live tasks are meant, the array's own id stands for them. Naming each
        task would make Slurm split the array into separate job records.
        """
        by_array = defaultdict(list)
        for native_id in native_ids:
            by_array[whole_of(native_id)].append(native_id)
        arrays = {array for array, ids in by_array.items() if ids != [array]}
        unseen = self._unseen_tasks[realm]
        seen = self._queue_of(realm).live_tasks(realm, arrays.difference(unseen))
        targets, live = {}, seen | unseen
        for array, ids in by_array.items():
            is_whole = set(ids) == live.get(array)
            targets.update({array: ids} if is_whole else {id_: [id_] for id_ in ids})
        return targets

    def _queue_of(self, realm: str) -> Queue:
        """Return the queue as of the last poll, or an empty one if that has failed."""
        return self._queues.get(realm) or Queue(b"", "", "", named_realm=False)
