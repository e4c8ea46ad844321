"""This module defines what the tracker needs from a scheduler's adapter."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path, PurePath
from typing import ClassVar, Generic, Literal, NamedTuple, TypeVar

from pydantic import Field

from tracker.core.arrays import MAX_JOBS, Array, of_task, split_task
from tracker.core.errors import InputError
from tracker.core.listing import Digests
from tracker.core.records import AdoptableJob, SchedulerRecord, SubmitResult
from tracker.core.request import Request
from tracker.core.spec import Spec
from tracker.core.states import Action
from tracker.core.validation import Duration, PositiveDuration, Strict
from tracker.hosts.base import Host
from tracker.hosts.local import COMMAND_TIMEOUT, LocalHost
from tracker.hosts.ssh.settings import SshSettings
from tracker.jobfiles.environments import NO_ORIGIN, Origin
from tracker.jobfiles.scripts import Script
from tracker.jobfiles.wrapper import Launch, SchedulerVariables
from tracker.jobfiles.wrapper_env import JobSetup
from tracker.system.file_processes import FILE_TIMEOUT


class QueryFailedError(Exception):
    """A query to the scheduler failed, or gave an answer that cannot be trusted."""


class NoUsageError(Exception):
    """The scheduler keeps no figures of what runs used. The message says so, and why."""


class ClusterSettings(Strict):
    """Every cluster has these settings, whatever its scheduler. docs/settings.md explains them."""

    scheduler: str
    poll_interval: PositiveDuration = timedelta(seconds=30)
    min_query_interval: Duration = timedelta(seconds=0.25)
    max_requests_per_minute: int | None = Field(120, ge=1, le=10**6)
    lost_after: Duration = timedelta(minutes=5)
    check_grace: Duration = timedelta(minutes=1)
    command_timeout: PositiveDuration = COMMAND_TIMEOUT
    file_timeout: PositiveDuration = FILE_TIMEOUT
    max_active: int | None = Field(None, ge=1)
    max_array_size: int | None = Field(None, ge=1)
    max_submitting: int = Field(4, ge=1, le=16)
    retry_delay: Duration = timedelta(seconds=10)
    cancel_suspended: bool = False
    stuck_after: Duration | None = None
    default_output: Literal["state_folder", "scheduler"] = "state_folder"
    ssh: SshSettings | None = None

    @property
    def chooses_pace(self) -> bool:
        """Return whether `max_submitting` is set, which accepts that jobs may change places."""
        return "max_submitting" in self.model_fields_set

    @property
    def stuck_threshold(self) -> timedelta:
        """Return how long a problem may stay unresolved before the job counts as stuck."""
        if self.stuck_after is not None:
            return self.stuck_after
        return max(self.lost_after, 3 * self.min_query_interval)


@dataclass(frozen=True, slots=True, kw_only=True)
class NativeOptions:
    """These values were read from a job's directives and scheduler options.

    Only those that the tracker must know about have a field of their own.
    """

    options: tuple[str, ...] = ()
    """The job's scheduler options are kept in the form in which they will be passed."""
    name: str | None = None
    workdir: str | None = None
    output: str | None = None
    error: str | None = None
    hold: bool = False
    has_dependency: bool = False
    """The scheduler itself will make the job wait for another."""
    realm: str = ""
    destination: tuple[str | None, ...] = ()
    """Jobs with the same values count against the same quotas.

    If this is empty, the partition, the account and all the scheduler options are compared.
    """
    array: str | None = None
    interpreter: tuple[str, ...] | None = None
    """This command runs the script, if an option overrides its `#!` line."""
    env: Mapping[str, str] = field(default_factory=dict)
    """These variables override the submitter's, and the request's `env` overrides them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    """A `Submission` holds everything that an adapter needs to run one submit command."""

    job_id: int
    """The id is the tracker's own. An array has that of the first task in this submission."""
    token: str
    spec: Spec
    script: Script | None = None
    wrapper: PurePath
    """This is the file to submit. With a `launch` of `DIRECT`, it is the script's stored copy."""
    launch: Launch = Launch.WRAPPER
    origin: Origin = NO_ORIGIN
    """Its `directory` is None unless that can still be entered."""
    user: str
    real_workdir: PurePath
    """This is the work directory without any symbolic link."""
    script_link: PurePath | None = None
    """An adapter may make the link of `jobfiles.script_link` here."""
    directives: Sequence[str]
    """The directives are the comment lines at the top of the script. The wrapper has them too."""
    default_output: str
    """This file name pattern applies if the spec names no output file."""
    scheduler_log: PurePath
    """The scheduler may write its own messages about the job to this private file."""
    array: Array | None
    """These tasks are to be submitted, by the scheduler's indices for them.

    Unless they are a native array, there is only one task, and `token` is that task's own.
    """
    tasks: Mapping[int, int] = field(default_factory=dict)
    """Only a native array has these job ids, by each task's own index, in the order of `array`."""
    rows: Sequence[tuple[Spec, Mapping[str, str]]] = ()
    """Each of those tasks has this spec and these variables of its own, if it is a row of a sweep.

    The wrapper or the launcher takes them up, so only a job that runs without either needs them.
    """
    array_id: int | None
    environment: Mapping[str, str]
    overridden: Sequence[str]
    """The user set the variables with these names explicitly for this job."""
    limits: dict[str, int]
    """These are the submitter's umask and resource limits, from `tracker.system.limits`."""


class AccountingQuery(NamedTuple):
    """An `AccountingQuery` names a job to look up because it has left the queue."""

    native_id: str
    since: datetime
    """The job was submitted no earlier than this, by the scheduler's clock or else the tracker's.
    """
    scheduler_log: str | None
    """This path is the submission's scheduler log, or the log that the job was adopted with."""
    uid: str | None = None
    """This is the job's owner as its records name them, or None if that is our own user."""
    is_adopted: bool = False


@dataclass(frozen=True, slots=True)
class ActionFailure:
    """An `ActionFailure` says why a hold, release or cancel did not work for a job."""

    message: str
    final: bool = False
    """A failure is final if another try would be pointless."""
    had_no_effect: bool = False
    """True if the scheduler certainly did not act: it refused, or the request never reached it."""
    like_a_refusal: bool = False
    """True if the command gave up by itself, in unknown words that do not suggest an outage."""


S = TypeVar("S", bound=ClusterSettings)


class Scheduler(ABC, Generic[S]):
    """A `Scheduler` is the adapter for one cluster.

    Only one thread at a time sends actions, but up to `max_submitting` threads submit at once.
    If `can_release_unseen` allows it, one batch is released while the next is being submitted.
    """

    Settings: type[S]
    variables: ClassVar[SchedulerVariables] = SchedulerVariables()
    is_slurm: ClassVar[bool] = False
    """Only Slurm is given sbatch's own options, and has its ids printed by `--parsable`."""
    passes_on_group: ClassVar[bool] = False
    """A job runs in the primary group that its submitter had, as after `newgrp`."""
    may_read_users_script: ClassVar[bool] = False
    """The submit command may be given the user's own file, unless it is given a `script_link`."""
    reports_memory: ClassVar[bool] = False
    """A record's allocation has the run's memory, even if a directive or a default chose it."""
    keeps_outcomes_in_logs: ClassVar[bool] = False
    """This flag is true if only a job's own log, and no accounting, says how the job ended."""
    no_requeue_options: ClassVar[tuple[str, ...]] = ()
    """These scheduler options keep the scheduler from starting a job a second time."""
    splits_arrays: ClassVar[bool] = False
    """An array with more tasks than `largest_array` becomes several, as a sweep always does."""
    holds_single_tasks: ClassVar[bool] = True
    """If this is false, `act` is asked to hold and release only the whole of a native array."""
    default_variables: ClassVar[tuple[str, ...]] = ()
    """Variables with these prefixes set defaults for the submit command.

    They are taken from the submitter's environment even with `--export none`.
    """

    def __init__(
        self, name: str, settings: S, state_dir: Path, environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self.settings = settings
        self.host = _host_of(name, settings, state_dir, environment)
        """The adapter runs its commands, and reaches its jobs' files, only through this host."""
        self._array_sizes: dict[object, int] = {}
        """Larger arrays than these have been refused, by `_destination`."""

    @property
    def environment(self) -> Mapping[str, str]:
        """Return the variables that the host's commands start from. A remote host is asked."""
        return self.host.environment

    @cached_property
    def digests(self) -> defaultdict[str, Digests]:
        """Return the digests of the records in each realm's queue, as of the last poll."""
        return defaultdict(Digests)

    @abstractmethod
    def check_installed(self) -> None:
        """Raise `InputError` if a command that the adapter needs is missing."""

    @abstractmethod
    def interpret(
        self, request: Request, script: Script | None, environment: Mapping[str, str]
    ) -> NativeOptions:
        """Read the job's directives and scheduler options, before the job is stored.

        Raise `InputError` for anything that the scheduler cannot do, or that would break the
        handshake.
        """

    @abstractmethod
    def submit(self, submission: Submission) -> SubmitResult:
        """Submit the wrapper on hold, in such a way that `queue` reports its token.

        Return `Rejected` or `TryLater` only if the scheduler certainly did not take the job.
        """

    @abstractmethod
    def queue(self, realm: str, uids: Collection[str] = ()) -> Sequence[SchedulerRecord]:
        """Return a record for every job in the queue that belongs to the tracker's user or `uids`.

        Raise `QueryFailedError` unless the list is complete, because a job that is not in it counts
        as having left the queue. An adapter whose queue can be huge may return a `Listing`.
        """

    @abstractmethod
    def accounting(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Return what the scheduler remembers of jobs that have left the queue.

        A job has one record for each run, oldest first, or a single record that counts its
        `restarts`. A job that the scheduler has forgotten has no record.

        A record that is not final means that the verdict is still to come. A failure with the
        reason `lost` means that the job is over, but that the scheduler does not know how it ended.
        The phase `IMPOSSIBLE` means that the scheduler has forgotten the job, and may have dropped
        it on its release for the cause in `detail`. The phase `UNREADABLE` means that the job's log
        may have the verdict, but cannot be read just now.
        """

    @abstractmethod
    def act(
        self, action: Action, realm: str, native_ids: Sequence[str]
    ) -> dict[str, ActionFailure]:
        """Hold, release or cancel these jobs, and return the failures by native id.

        The call must be safe to repeat. Only a later poll confirms that the action worked.
        """

    def usage(self, realm: str, jobs: Sequence[AccountingQuery]) -> list[SchedulerRecord]:
        """Return the records of these jobs' runs as `accounting` does, with their `usage`.

        A job may still be in the queue. This is called from a thread of its own, and only for runs
        whose end came without figures. Raise `NoUsageError` if there will never be any.
        """
        raise NoUsageError("the scheduler does not say what jobs use")

    def narrow_queue(
        self, realm: str, native_ids: Sequence[str], uids: Collection[str]
    ) -> Sequence[SchedulerRecord]:
        """Return the queue's records of these jobs, as cheaply as possible. Others may be added.

        Raise `QueryFailedError` unless each of these jobs that is left out has left the queue.
        """
        return self.queue(realm, uids)

    def can_release_unseen(self, native_id: str) -> bool:
        """Return whether `act` can release a job that was just submitted, and is in no poll yet."""
        return False

    def orders_by_release(self, realm: str) -> bool:
        """Return whether held jobs take their places in the queue in the order of their release.

        Their submit commands can then overlap, and the first job in is still the first out.
        """
        return False

    def orders_by_id(self, spec: Spec, script: Script | None) -> bool:
        """Return whether this job's place depends on its native id, whenever it is released."""
        return False

    def accounting_lags(self) -> bool:
        """Return whether a job usually has no record at all for a while after it has ended."""
        return False

    def launch_for(
        self, script: Script | None, spec: Spec, environment: Mapping[str, str]
    ) -> Launch:
        """Choose what the scheduler is given to run. `script` is None if the job is a command."""
        return Launch.WRAPPER

    def command_for(self, submission: Submission) -> Sequence[str]:
        """Return the command that `submit` would run, for a dry run. It may have none."""
        return ()

    def largest_array(self, realm: str) -> int:
        """Return how many tasks a native array may have. Each index must be below that number."""
        return MAX_JOBS

    def allowed_array_size(self, spec: Spec) -> int:
        """Return how many tasks the settings, and any earlier refusal, allow in a native array."""
        if self.variables.task is None:
            return 1
        from_settings = self.settings.max_array_size or MAX_JOBS
        return min(from_settings, self._array_sizes.get(_destination(spec), MAX_JOBS))

    def lower_array_size(self, spec: Spec, max_tasks: int) -> None:
        """Remember that arrays like this one may have no more tasks than `max_tasks`."""
        self._array_sizes[_destination(spec)] = max(max_tasks, 1)

    def can_be_array(self, spec: Spec, script: Script | None, indices: Sequence[int]) -> bool:
        """Return whether these tasks can be one native array. If not, each is submitted alone.

        This must run no command. The `spec` of a sweep is that of the first of these rows.
        """
        return True

    def limits_array(self, spec: Spec) -> bool:
        """Return whether the scheduler can limit how many of an array's tasks run at once."""
        return self.allowed_array_size(spec) > 1

    def task_id(self, native_id: str, index: int) -> str:
        """Return a task's native id, given that of its array from `submit`, and its index there."""
        return of_task(native_id, index)

    def array_of(self, native_id: str) -> str | None:
        """Return the native id of the array that has this task, or None if it is no such task."""
        whole, index = split_task(native_id) if "_" in native_id else (None, None)
        return None if index is None else whole

    def number_tasks(self, indices: Sequence[int]) -> Sequence[int]:
        """Return the scheduler's indices for a native array of the tasks with these indices.

        Whatever they are, each task is told its own index.
        """
        return indices

    def reads_arguments(self, script: Script) -> bool:
        """Return whether `interpret` depends on the arguments that this script is given."""
        return False

    def separate_options(self, options: Sequence[str]) -> Sequence[str]:
        """Return the `options` of `interpret` as a user could give them, with one in each text."""
        return options

    def resources_in(self, options: Sequence[str], /) -> Mapping[str, str]:
        """Map each resource of a spec that these scheduler options set to the flag that sets it."""
        return {}

    def setup_for(self, spec: Spec) -> JobSetup:
        """Return what the wrapper must leave to the scheduler when it loads the job's variables."""
        return JobSetup()

    def creates_output_directories(self) -> bool:
        """Return whether the scheduler makes a missing directory for a job's output."""
        return False

    def directives_for(self, script: Script, spec: Spec) -> Sequence[str]:
        """Return the script's directives that belong in the wrapper.

        An adapter leaves out any that the scheduler would refuse together with the job's options.
        """
        return script.directives

    def look_up(self, native_ids: Sequence[str], scheduler_log: str | None) -> list[AdoptableJob]:
        """Find jobs to adopt by their ids, whoever owns them and even if they have ended.

        An array's id means all of its tasks. `scheduler_log` is a file name pattern for the jobs'
        logs, for a scheduler that keeps outcomes nowhere else.
        """
        raise self._nothing_to_adopt()

    def look_up_in_logs(self, native_ids: Sequence[str], scheduler_log: str) -> list[AdoptableJob]:
        """Find jobs that have left the queue in their logs, without a query.

        Raise `InputError` if a log cannot be read.
        """
        return []

    def check_adoptable(self, native_id: str) -> None:
        """Raise `InputError` if `look_up` would refuse this id."""
        raise self._nothing_to_adopt()

    def list_adoptable(self, *, all_users: bool) -> list[AdoptableJob]:
        """Return the jobs in the queue, with everything that is needed to adopt them."""
        raise self._nothing_to_adopt()

    def query_settings(self) -> Mapping[str, object]:
        """Return, by name, the settings and `$VARIABLES` that decide which queue is polled.

        Leave out any that has its default. After one has changed, no verdict is reached until the
        queue has shown one of the live jobs.
        """
        return {}

    def has_no_commands(self) -> bool:
        """Return whether the settings name none of the scheduler's commands, and none is found."""
        return False

    def can_never_start(self, detail: str) -> bool:
        """Return whether a queued job's `detail` says that waiting will not help."""
        return False

    def has_yet_to_check(self, detail: str) -> bool:
        """Return whether a queued job's `detail` says that its resources may still be refused."""
        return False

    def doubt_about(self, submission: Submission) -> str | None:
        """Return the scheduler's words, if a test that submits nothing suggests a refusal."""
        return None

    def check_health(self) -> str:
        """Describe the cluster's health for `tracker doctor`, or raise `QueryFailedError`.

        Raise `InputError` for a setting that does not suit the site, with the fix after a `;`.
        """
        return "ready"

    def describe_commands(self) -> str | None:
        """Say whose commands were found, if another scheduler has some with the same names."""
        return None

    def maintain(self) -> None:
        """Do the work that only this host can do, while another host has the cluster's lease."""
        return

    def forget(self, native_ids: Sequence[str]) -> None:
        """Remove whatever the adapter keeps about these jobs, which have been pruned."""
        return

    def _nothing_to_adopt(self) -> InputError:
        return InputError(f"only the tracker submits to {self.name}, so there is nothing to adopt")


def _destination(spec: Spec) -> object:
    return spec.realm, spec.partition, spec.script, tuple(spec.scheduler_options)


def _host_of(
    name: str, settings: ClusterSettings, state_dir: Path, environment: Mapping[str, str]
) -> Host:
    timeouts = settings.command_timeout, settings.file_timeout
    here = LocalHost(state_dir, *timeouts, environment)
    if settings.ssh is None:
        return here
    from tracker.hosts.ssh.host import SshHost

    return SshHost(name, settings.ssh, here, *timeouts)
