"""The tables, as SQLModel models. They are private, and users query the views instead.

Their partial indexes are in `indexes`.
"""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel
from sqlmodel.main import SQLModelConfig  # type: ignore[attr-defined]

from tracker.core.id_ranges import Ranges
from tracker.core.job import Targets, Verdict
from tracker.core.reports import Report
from tracker.core.settings_problem import SettingsProblem
from tracker.core.states import (
    Action,
    EffectStatus,
    Outcome,
    Reason,
    Sharing,
    Stage,
    State,
    Step,
    Trouble,
)
from tracker.core.usage import RunOutcome, UsageStatus
from tracker.store.columns import Id, Labels, Packed, words


def _column(type_: sa.types.TypeEngine[Any], **options: Any) -> Any:
    return Field(sa_type=type_, **options)


def _job_id(**options: bool) -> Any:
    return _column(Id, foreign_key="tracker_jobs.id", ondelete="CASCADE", **options)


def _one_of(column: str, kind: type[StrEnum]) -> sa.CheckConstraint:
    return sa.CheckConstraint(f"{column} IN ({', '.join(repr(str(w)) for w in kind)})", name=column)


class Table(SQLModel):
    # Rows are never validated, so pydantic need not build a validator for each table.
    model_config = SQLModelConfig(defer_build=True)
    # The metadata is our own, so that a program's `SQLModel.metadata.create_all` skips our tables.
    metadata = sa.MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "ck": "ck_%(table_name)s_%(constraint_name)s",
        }
    )


class StoredJob(Table, table=True):
    __tablename__ = "tracker_jobs"
    __table_args__ = (
        _one_of("state", State),
        sa.CheckConstraint(
            "(ended_at IS NOT NULL) = (state IN ('finished', 'failed', 'cancelled'))", name="ended"
        ),
        {"sqlite_autoincrement": True},
    )

    id: int = _column(Id, primary_key=True)
    version: int
    """The version increases with every write to the job or to its attempt."""
    source: str
    key: str | None
    name: str = Field(index=True)
    cluster: str
    group_name: str | None
    owner: str
    labels: dict[str, str] = _column(Labels())
    spec: str
    fingerprint: str
    """A digest of the request, which tells whether a key is being used again for the same job."""
    lane: str
    """Jobs that a quota would refuse alike share a lane, and wait behind the first that was
    refused.
    """
    state: State = _column(words(State))
    reason: Reason | None = _column(words(Reason))
    detail: str | None
    exit_code: int | None
    attempt: int
    """The number of the latest attempt, or 0 before the first."""
    wish: Action | None = _column(words(Action))
    wish_reason: Reason | None = _column(words(Reason))
    wish_actor: str | None
    wish_sent: bool
    deferrals: int
    """How many submissions in a row the scheduler has refused for now, or left unconfirmed."""
    not_before: datetime | None
    """The end of the job's back-off, before which it is not submitted."""
    created_at: datetime = Field(index=True)
    changed_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    policy: str | None
    stage: Stage | None = _column(words(Stage))
    retries_used: int = Field(sa_column_kwargs={"server_default": "0"})
    array_id: int | None = _column(Id)
    array_index: int | None
    array_limit: int | None
    followed: bool = Field(sa_column_kwargs={"server_default": sa.false()})
    """True if the job's source observes it, so that the cluster's polls leave it out."""
    targets: Targets | None = _column(Packed(Targets))
    """The reporters that are told about the job."""
    sweep_id: int | None = _column(Id, index=True)
    """The first of the jobs that were submitted together. It is None only until that has an id."""
    parameters: dict[str, str] | None = _column(sa.JSON(none_as_null=True))
    provenance_id: str | None
    """The provenance that goes with the present spec."""
    record_digest: int = _column(sa.BigInteger(), sa_column_kwargs={"server_default": "0"})
    """This lets a poll pass over the job. `store.poll_targets` explains it."""


class StoredTerm(Table, table=True):
    """A label, a parameter or a group that a job has. `store.terms` explains the columns."""

    __tablename__ = "tracker_terms"
    __table_args__ = ({"sqlite_with_rowid": False},)

    term: int = _column(sa.BigInteger(), primary_key=True)
    job_id: int = _column(Id, primary_key=True)


class StoredTotal(Table, table=True):
    """How many of a cluster's jobs share one value. `store.totals` explains the columns."""

    __tablename__ = "tracker_totals"
    __table_args__ = ({"sqlite_with_rowid": False},)

    cluster: str = Field(primary_key=True)
    measure: str = Field(primary_key=True)
    seconds: float = _column(sa.Double(), primary_key=True)
    jobs: int = _column(sa.BigInteger())


class StoredIncompleteSubmission(Table, table=True):
    """The ids of a large submission whose jobs are hidden, because not all are stored yet."""

    __tablename__ = "tracker_incomplete_submissions"

    first_id: int = _column(
        sa.BigInteger(), primary_key=True, sa_column_kwargs={"autoincrement": False}
    )
    last_id: int = _column(sa.BigInteger())


class StoredEarlierSpec(Table, table=True):
    """A spec that has been replaced, with the attempts that ran with it. There may be none."""

    __tablename__ = "tracker_earlier_specs"

    job_id: int = _job_id(primary_key=True)
    number: int = Field(primary_key=True)
    first_attempt: int
    last_attempt: int
    spec: str
    provenance_id: str | None


class StoredProvenance(Table, table=True):
    """Where a request came from. `core.provenance.Provenance` explains the columns."""

    __tablename__ = "tracker_provenance"

    id: str = Field(primary_key=True)
    host: str
    command_line: str | None
    script: str | None
    script_sha256: str | None
    git_commit: str | None
    git_dirty: bool | None
    git_error: str | None


class StoredDependency(Table, table=True):
    __tablename__ = "tracker_dependencies"

    job_id: int = _job_id(primary_key=True)
    on_job_id: int = _job_id(primary_key=True, index=True)
    needs_success: bool


class StoredAttempt(Table, table=True):
    """One attempt. `core.job.Attempt` and `core.records.Allocation` explain the columns."""

    __tablename__ = "tracker_attempts"

    job_id: int = _job_id(primary_key=True)
    number: int = Field(primary_key=True)
    token: str = Field(unique=True)
    opened_at: datetime
    realm: str
    native_id: str | None = Field(index=True)
    in_flight: bool
    submitted_at: datetime | None
    queued_at: datetime | None
    time_limit_seconds: int | None
    runs: int
    hosts: str | None
    started_at: datetime | None
    doubt_since: datetime | None
    suspected: Reason | None = _column(words(Reason))
    outcome: Outcome | None = _column(words(Outcome))
    exit_code: int | None
    ended_at: datetime | None
    watch_until: datetime | None
    uid: str | None
    project: str | None
    cpus: int | None
    gpus: int | None
    gpu_ids: str | None
    partition: str | None
    sharing: Sharing | None = _column(words(Sharing))
    own_id: str | None
    memory_mb: int | None
    verdict: Verdict | None = _column(Packed(Verdict))


class StoredUsage(Table, table=True):
    """One run that has ended. `core.usage.Usage` explains the figures."""

    __tablename__ = "tracker_usage"

    job_id: int = _job_id(primary_key=True)
    attempt: int = Field(primary_key=True)
    run: int = Field(primary_key=True)
    cluster: str
    account: str | None
    outcome: RunOutcome = _column(words(RunOutcome))
    reason: Reason | None = _column(words(Reason))
    started_at: datetime | None
    ended_at: datetime | None
    status: UsageStatus = _column(words(UsageStatus))
    note: str | None
    tries: int
    due_at: datetime | None
    """When the scheduler is to be asked for the figures. It is None unless they are waited for."""
    run_seconds: float | None = _column(sa.Double())
    cpu_seconds: float | None = _column(sa.Double())
    max_rss_bytes: int | None = _column(sa.BigInteger())
    node_rss_bytes: int | None = _column(sa.BigInteger())
    gpu_utilization: float | None = _column(sa.Double())
    gpu_memory_bytes: int | None = _column(sa.BigInteger())
    energy_joules: float | None = _column(sa.Double())
    nodes: int | None
    cpus: int | None
    gpus: int | None
    gpu_type: str | None
    memory_bytes: int | None = _column(sa.BigInteger())
    requested_cpus: int | None
    requested_gpus: int | None
    requested_memory_bytes: int | None = _column(sa.BigInteger())
    time_limit_seconds: int | None


class StoredHistoryEntry(Table, table=True):
    __tablename__ = "tracker_history"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: int = _column(Id, primary_key=True)
    job_id: int = _job_id(index=True)
    attempt: int
    event: str
    from_state: State = _column(words(State))
    to_state: State = _column(words(State))
    reason: Reason | None = _column(words(Reason))
    detail: str | None
    actor: str
    occurred_at: datetime
    recorded_at: datetime


class StoredEffect(Table, table=True):
    __tablename__ = "tracker_outbox"
    __table_args__ = (
        _one_of("status", EffectStatus),
        {"sqlite_autoincrement": True},
    )

    id: int = _column(Id, primary_key=True)
    job_id: int = _job_id(index=True)
    attempt: int
    target: str
    kind: str
    status: EffectStatus = _column(words(EffectStatus))
    tries: int
    last_error: str | None
    created_at: datetime
    next_try_at: datetime | None
    report: Report | None = _column(Packed(Report))
    failing_since: datetime | None
    """When the report first failed. It is given up a day after that."""


class StoredMemo(Table, table=True):
    """What a reporter remembers of a job, such as the id of its comment."""

    __tablename__ = "tracker_memos"

    job_id: int = _job_id(primary_key=True)
    target: str = Field(primary_key=True)
    text: str


class StoredFault(Table, table=True):
    """Why a worker had to skip a job. `store.faults.Fault` explains the columns."""

    __tablename__ = "tracker_faults"

    job_id: int = _job_id(primary_key=True)
    step: Step = _column(words(Step))
    since: datetime
    error: str


class StoredLease(Table, table=True):
    __tablename__ = "tracker_leases"

    name: str = Field(primary_key=True)
    holder: str
    role: str
    host: str
    namespace: str
    pid: int
    birth: str
    taken_at: datetime
    expires: float = _column(sa.Double())
    """When the lease ends, in seconds since the epoch by the database's clock."""


class StoredWait(Table, table=True):
    """The jobs that one process waits for. `store.waits` explains the columns."""

    __tablename__ = "tracker_waits"

    id: str = Field(primary_key=True)
    ranges: Ranges = _column(Packed(Ranges))
    host: str
    namespace: str
    pid: int
    birth: str
    expires: float = _column(sa.Double())


class StoredComponent(Table, table=True):
    """One component. `Health` and `Passes` in `store.components` explain most of the columns."""

    __tablename__ = "tracker_clusters"

    name: str = Field(primary_key=True)
    nudges: int = _column(sa.BigInteger())
    """The number of wake-ups so far."""
    polled_at: datetime | None
    reached_at: datetime | None
    good_since: datetime | None
    error: str | None
    cursor: str | None
    """How far a source has got, in its own terms."""
    poll_seconds: float | None = _column(sa.Double())
    passed_at: datetime | None
    due_at: datetime | None
    failing_since: datetime | None
    pass_error: str | None
    trouble: Trouble | None = _column(words(Trouble))


class StoredPause(Table, table=True):
    """The pause of one cluster or source. `store.pauses` explains the columns."""

    __tablename__ = "tracker_pauses"

    name: str = Field(primary_key=True)
    actor: str
    reason: str | None
    since: datetime


class StoredLocation(Table, table=True):
    """Where live jobs were last known to be. `store.locations` explains the columns."""

    __tablename__ = "tracker_locations"

    name: str = Field(primary_key=True)
    place: str
    queries: tuple[Mapping[str, str], ...] = _column(Packed(tuple[Mapping[str, str], ...]))


class StoredSettingsProblem(Table, table=True):
    """Why a daemon, or a cluster's worker, does not work as its settings say."""

    __tablename__ = "tracker_settings_problems"

    name: str = Field(primary_key=True)
    problem: SettingsProblem = _column(Packed(SettingsProblem))


# Queries name the models' columns, which mypy checks. Bulk writes and copies need the bare tables.
JOBS = Table.metadata.tables[StoredJob.__tablename__]
TERMS = Table.metadata.tables[StoredTerm.__tablename__]
TOTALS = Table.metadata.tables[StoredTotal.__tablename__]
EARLIER_SPECS = Table.metadata.tables[StoredEarlierSpec.__tablename__]
PROVENANCE = Table.metadata.tables[StoredProvenance.__tablename__]
DEPENDENCIES = Table.metadata.tables[StoredDependency.__tablename__]
ATTEMPTS = Table.metadata.tables[StoredAttempt.__tablename__]
USAGE = Table.metadata.tables[StoredUsage.__tablename__]
HISTORY = Table.metadata.tables[StoredHistoryEntry.__tablename__]
OUTBOX = Table.metadata.tables[StoredEffect.__tablename__]
LEASES = Table.metadata.tables[StoredLease.__tablename__]
