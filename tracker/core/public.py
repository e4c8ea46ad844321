"""The Python API returns these values. Most of them are rows of the public SQL views."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, fields
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self

from tracker.core.errors import TrackerError
from tracker.core.states import Action, EffectStatus, Outcome, Reason, Stage, State

_LONGEST_IN_REPR = 30


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Job:
    """A `Job` describes a job at the moment when it was read. It does not change afterwards."""

    id: int
    key: str | None
    name: str
    cluster: str
    source: str
    group_name: str | None
    owner: str
    state: State
    reason: Reason | None
    detail: str | None
    wish: Action | None
    """The wish is a cancel, hold or release that the scheduler has not confirmed yet."""
    exit_code: int | None
    native_id: str | None
    attempt: int
    labels: Mapping[str, str]
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    queue_seconds: float | None
    run_seconds: float | None
    stage: Stage | None
    """The stage is None unless the job has a group, a hook or a dependency."""
    array_id: int | None
    """If the job is a task of an array, this is the id of the array's first job."""
    array_index: int | None
    sweep_id: int = 0
    """This is the id of the first job that was submitted together with this one, or its own."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    """These are the job's values from `--each` and `--param`, in the order of the columns."""

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Job {' '.join(self._describe())}>"

    @property
    def tasks(self) -> tuple["Job", ...]:
        """Return the jobs that this value stands for as a dependency.

        If `submit` returned it for an array, they are all of that array's tasks. Any other `Job`
        stands for itself alone.
        """
        return (self,)

    def _describe(self) -> list[str]:
        index = "" if self.array_index is None else f"[{self.array_index}]"
        words = [str(self.id), repr(f"{_shortened(self.name)}{index}"), self.state]
        if self.exit_code:
            words.append(f"(exit code {self.exit_code})")
        elif self.reason:
            words.append(f"({self.reason})")
        if values := " ".join(f"{name}={value}" for name, value in self.parameters.items()):
            words.append(_shortened(repr(values)[1:-1]))
        return words


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class WholeArray(Job):
    """This is the first task of an array, as `submit` returns it. It also knows the other tasks.

    They are not a field, so it equals any other `Job` of that task, and `asdict` leaves them out.
    """

    all_tasks: InitVar[tuple[Job, ...]] = ()

    def __post_init__(self, all_tasks: tuple[Job, ...]) -> None:
        # Under this name, `dataclasses.replace` passes the tasks on.
        vars(self)["all_tasks"] = all_tasks

    @classmethod
    def of(cls, tasks: Sequence[Job]) -> Self:
        return cls(**_values_of(tasks[0]), all_tasks=tuple(tasks))

    @property
    def tasks(self) -> tuple[Job, ...]:
        return tuple(vars(self)["all_tasks"])

    def __eq__(self, other: object) -> bool:
        return _values_of(self) == _values_of(other) if isinstance(other, Job) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        return partial(type(self), **_values_of(self), all_tasks=self.tasks), ()

    def _describe(self) -> list[str]:
        return [*super()._describe(), f"(first of {len(self.tasks):,} tasks)"]


def run_time(job: Job, now: datetime) -> timedelta | None:
    """Return how long the job's latest run lasted, or has lasted. A lost job's is not known."""
    if job.started_at is None or job.reason is Reason.LOST:
        return None
    return (job.ended_at or now) - job.started_at


def _values_of(job: Job) -> dict[str, Any]:
    return {field.name: getattr(job, field.name) for field in fields(job)}


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_IN_REPR else f"{text[: _LONGEST_IN_REPR - 3]}..."


Progress = Callable[[Sequence[Job]], None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Transition:
    """A transition is one change of a job's state."""

    id: int
    job_id: int
    event: str
    from_state: State
    to_state: State
    reason: Reason | None
    detail: str | None
    actor: str
    occurred_at: datetime
    recorded_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptRow:
    """A row of the `attempts` view describes one submission of a job to a scheduler."""

    job_id: int
    attempt: int
    native_id: str | None
    runs: int
    hosts: str | None
    outcome: Outcome | None
    exit_code: int | None
    submitted_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    project: str | None
    cpus: int | None
    gpus: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class EffectRow:
    """A row of the `effects` view describes one action, hook or report in the outbox."""

    id: int
    job_id: int
    target: str
    kind: str
    status: EffectStatus
    tries: int
    last_error: str | None
    next_try_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed:
    """This result says what a replay did for one job, or with `dry_run` what it would do."""

    id: int
    actions: tuple[str, ...]
    problem: str | None
    """The problem says why something that was asked for could not be done."""
    warning: str | None = None
    """The warning says that the job was submitted again with a script that may be out of date."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Adopted:
    """This result says what came of adopting one native id."""

    native_id: str
    """The native id is written as it was given."""
    jobs: tuple[Job, ...] = ()
    """There is one job, or one for each task of an array. After an error there is none."""
    error: TrackerError | None = None
    """The error is a `JobNotFoundError` if the scheduler knows no such job, an `InputError` if the
    id or its options are wrong, and otherwise says why the scheduler could not be asked.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """These statistics count jobs by their state, and sum up how long they waited and ran."""

    cluster: str | None
    """The cluster is None if the figures are for all clusters together."""
    jobs: int
    pending: int
    submitted: int
    held: int
    running: int
    finished: int
    failed: int
    cancelled: int
    failures: Mapping[str, int]
    """The failed jobs are counted by their reason, with the most common first."""
    queue_seconds_median: float | None
    queue_seconds_p95: float | None
    run_seconds_median: float | None
    run_seconds_p95: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterHealth:
    """A cluster's health says how far the states of its jobs can be relied on."""

    name: str
    scheduler: str
    health: str
    """This is the word that `tracker status` shows, such as `ok`, `degraded` or `unreachable`."""
    error: str | None
    polled_at: datetime | None
    """This is when the last poll began."""
    reached_at: datetime | None
    """This is when the last poll began that got an answer."""
    attended: bool
    """True if a daemon or a waiting command is working on the cluster."""
    paused: bool
    """True if someone has paused the cluster, so that nothing is submitted to it."""
