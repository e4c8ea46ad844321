"""What schedulers and wrappers say about jobs, in terms that are the same for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from tracker.core.states import Reason, Sharing
from tracker.core.usage import Usage


class Phase(Enum):
    """A scheduler's state for a job, translated by its adapter."""

    QUEUED = auto()
    HELD = auto()
    IMPOSSIBLE = auto()
    """The job is queued with a request that can never be met."""
    RUNNING = auto()
    SUSPENDED = auto()
    ENDING = auto()
    """The job is being cleaned up. Its outcome is still hidden, and may be a requeue."""
    INTERRUPTED = auto()
    """The run is over through no fault of the job's, and the scheduler may start another."""
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()
    UNREADABLE = auto()
    """The log that would say how the job ended cannot be read just now."""
    UNKNOWN = auto()
    """The scheduler used a word that the adapter does not know."""

    @property
    def final(self) -> bool:
        return self in _FINAL


_FINAL = (Phase.COMPLETED, Phase.FAILED, Phase.CANCELLED)
CARRYING_ON = (Phase.QUEUED, Phase.HELD, Phase.IMPOSSIBLE, Phase.RUNNING, Phase.SUSPENDED)
"""A job in one of these phases has not ended, and shows no sign of ending."""


class Allocation(NamedTuple):
    """The resources that a run was given, and the account that pays. None means unknown."""

    project: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_ids: str | None = None
    partition: str | None = None
    sharing: Sharing | None = None
    own_id: str | None = None
    """The separate job id that Slurm gives to a task of an array, beside its native id."""
    memory_mb: int | None = None
    """The memory on each node."""

    def updated_by(self, newer: "Allocation") -> "Allocation":
        """Return this allocation, with every value replaced that `newer` knows."""
        if self is UNKNOWN_ALLOCATION:
            return newer
        pairs = zip(self, newer, strict=True)
        return Allocation._make(old if new is None else new for old, new in pairs)


UNKNOWN_ALLOCATION = Allocation()


class SchedulerRecord(NamedTuple):
    """One line of a scheduler's queue or accounting. The job need not be one of ours."""

    native_id: str
    phase: Phase
    detail: str
    reason: Reason | None = None
    """Who holds the job, or what made it fail or interrupted it."""
    realm: str = ""
    token: str | None = None
    uid: str | None = None
    """The user id of the job's owner, or None if that is our own user."""
    restarts: int | None = None
    """How many runs came before this one, if the scheduler says."""
    exit_code: int | None = None
    hosts: str | None = None
    time_limit_seconds: int | None = None
    queued_at: datetime | None = None
    started_at: datetime | None = None
    """When this run really began. It is never a scheduler's estimate."""
    ended_at: datetime | None = None
    allocation: Allocation | None = None
    may_inherit_token: bool = False
    """True if the token is only in a path to a user's script, which anyone may submit again."""
    exit_code_caveat: str | None = None
    """These words, which start with `or`, name another exit code that would look the same."""
    usage: Usage | None = None
    """The figures of a run that has ended. It is None until the scheduler has them all."""
    cancel_warning: str | None = None
    """This is set if the record would look the same had the job been cancelled.

    Such a scheduler cancels a job by sending SIGKILL to all its processes. It may first send the
    signal with this name, such as `USR2`.
    """
    has_exclusive_token: bool = False
    """True if no job can hand its token down, so that any job with the token is our submission."""
    has_rough_times: bool = False
    """True if the start and the end are only given to the minute."""


def latest_of(accounts: Sequence[SchedulerRecord]) -> SchedulerRecord:
    """Return the last of one job's accounting records, with its number of restarts filled in.

    If the scheduler does not count restarts, each earlier record stands for one run.
    """
    last = accounts[-1]
    return last._replace(restarts=len(accounts) - 1) if last.restarts is None else last


@dataclass(frozen=True, slots=True, kw_only=True)
class AdoptableJob:
    """Everything that is needed to adopt a job."""

    records: tuple[SchedulerRecord, ...]
    """The job's one record in the queue, or else its records in accounting, one for each run."""
    in_queue: bool
    name: str
    owner: str
    workdir: str
    output: str | None
    scheduler_log: str | None = None
    comment: str | None = None
    changed_at: datetime | None = None
    """When the job entered its present state, if the scheduler says."""

    @property
    def native_id(self) -> str:
        return self.records[-1].native_id


class Observation(NamedTuple):
    """An event about a job that a source has seen, as in a log."""

    record: SchedulerRecord
    at: datetime
    owner: str | None = None
    name: str | None = None
    before_a_run: bool = False
    """True for an event that only happens before a run, such as a submission. It never ends a run.
    """


@dataclass(frozen=True, slots=True)
class ExitFile:
    """What the wrapper last wrote about one run."""

    run: int
    """The number of the run, counted from 0."""
    started_at: datetime
    written_at: datetime
    host: str | None = None
    status: int | None = None
    """The script's exit status as a shell gives it, or None until the script has ended."""
    killed: bool = False
    """True if the status is 128 plus a signal that killed the script, and not its own exit code."""
    signal: str | None = None
    """The last signal that the wrapper received."""
    own_id: str | None = None
    """The job id that the job saw in its environment. For a task, that is not its native id."""
    start_failure: str | None = None
    """This key of `START_FAILURES` says why the script was not started."""

    @property
    def tells_of_an_end(self) -> bool:
        return self.signal is not None or self.status is not None


NOT_STARTED = 125
"""The wrapper and the launcher exit with this status if they cannot start the script."""
START_FAILURES = {
    "workdir": "its work directory is missing on the node, or cannot be entered",
    "environment": "its environment could not be loaded on the node",
    "output": "its output file could not be opened on the node",
}


@dataclass(frozen=True, slots=True)
class Accepted:
    """The scheduler has taken the job, on hold."""

    native_id: str
    realm: str = ""


@dataclass(frozen=True, slots=True)
class Rejected:
    """The scheduler will never take this job."""

    message: str


@dataclass(frozen=True, slots=True)
class TryLater:
    """The scheduler has certainly not taken the job, and may on another try."""

    message: str
    outage: bool = False
    """True if the scheduler would not take any other job just now either."""
    max_tasks: int | None = None
    """If a native array was refused for its size, this many tasks are tried next. With 1 or less,
    each task is submitted alone."""


@dataclass(frozen=True, slots=True)
class Unclear:
    """The scheduler may or may not have taken the job."""

    message: str
    like_a_refusal: bool = False
    """True if the scheduler did respond, in unknown words that do not suggest an outage."""


@dataclass(frozen=True, slots=True)
class NotSetUp:
    """The job was not submitted, because a file or a setting that it needs is at fault."""

    message: str


SubmitResult = Accepted | Rejected | TryLater | Unclear | NotSetUp


class Description(NamedTuple):
    """What a source has learnt about a job that it started. The journal has it by position."""

    job_id: int
    name: str
    labels: dict[str, str]
    """These replace all the job's labels."""
    note: str | None = None
    """This goes in the job's history."""
