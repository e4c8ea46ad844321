"""What schedulers and wrappers say about jobs, in words that are the same for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from tracker.core.states import Reason, Sharing


class Phase(Enum):
    QUEUED = auto()
    HELD = auto()
    IMPOSSIBLE = auto()
    """Queued with a request that can never be met."""
    RUNNING = auto()
    SUSPENDED = auto()
    ENDING = auto()
    """Being cleaned up. The outcome is hidden, and may be a requeue."""
    INTERRUPTED = auto()
    """The run is over through no fault of its own, and the scheduler may start another."""
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()
    UNKNOWN = auto()
    """A state word that the adapter does not know."""

    @property
    def final(self) -> bool:
        return self in _FINAL


_FINAL = (Phase.COMPLETED, Phase.FAILED, Phase.CANCELLED)


class Allocation(NamedTuple):
    """What a run was given, and on whose account. None is unknown."""

    project: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    gpu_ids: str | None = None
    partition: str | None = None
    sharing: Sharing | None = None
    own_id: str | None = None
    """The number that a task of an array is given, beside its native id."""

    def updated_by(self, newer: "Allocation") -> "Allocation":
        """Return this allocation, with every value replaced that `newer` knows."""
        pairs = zip(self, newer, strict=True)
        return Allocation._make(old if new is None else new for old, new in pairs)


UNKNOWN_ALLOCATION = Allocation()


class SchedulerRecord(NamedTuple):
    """One line of a scheduler's queue or accounting. It need not be about a job of ours."""

    native_id: str
    phase: Phase
    detail: str
    reason: Reason | None = None
    """Whose hold it is, or what failed or interrupted the job."""
    realm: str = ""
    token: str | None = None
    uid: str | None = None
    """Whose job it is, if not our own user's."""
    restarts: int | None = None
    """How many runs came before this one, if the record says."""
    exit_code: int | None = None
    hosts: str | None = None
    time_limit_seconds: int | None = None
    queued_at: datetime | None = None
    started_at: datetime | None = None
    """Set only if this run really began: never an estimate."""
    ended_at: datetime | None = None
    allocation: Allocation | None = None


def latest_of(accounts: Sequence[SchedulerRecord]) -> SchedulerRecord:
    """Of one job's records in accounting. Unless it counts its restarts, each was a run."""
    last = accounts[-1]
    return last._replace(restarts=len(accounts) - 1) if last.restarts is None else last


@dataclass(frozen=True, slots=True, kw_only=True)
class AdoptableJob:
    """All that is needed to adopt a job."""

    records: tuple[SchedulerRecord, ...]
    """Its line in the queue; or else its lines in accounting, a run each."""
    in_queue: bool
    name: str
    owner: str
    workdir: str
    output: str | None
    scheduler_log: str | None = None
    comment: str | None = None

    @property
    def native_id(self) -> str:
        return self.records[-1].native_id


class Observation(NamedTuple):
    """A source's news of a job, such as an event in a log."""

    record: SchedulerRecord
    at: datetime
    owner: str | None = None
    name: str | None = None
    before_a_run: bool = False
    """It cannot be what ended one, as a submission or a release cannot."""


@dataclass(frozen=True, slots=True)
class ExitFile:
    """What the wrapper last wrote about one run."""

    run: int
    """Counted from 0."""
    started_at: datetime
    written_at: datetime
    host: str | None = None
    status: int | None = None
    """The script's status as a shell gives it; None until it has ended."""
    killed: bool = False
    """The status is 128 plus a signal that killed the script, not a code that it chose."""
    signal: str | None = None
    """The last signal that the wrapper received."""
    own_id: str | None = None
    """What the job knew itself as. A task's is not its native id."""


@dataclass(frozen=True, slots=True)
class Accepted:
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
    """Other jobs would fare no better."""


@dataclass(frozen=True, slots=True)
class Unclear:
    """The scheduler may or may not have taken the job."""

    message: str
    like_a_refusal: bool = False
    """It did answer, in words that are not known and do not speak of an outage."""


SubmitResult = Accepted | Rejected | TryLater | Unclear
