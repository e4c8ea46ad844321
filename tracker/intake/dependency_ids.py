"""This module decides which jobs the ids in sbatch's `--dependency` stand for.

They are Slurm's ids. But `tracker submit` prints the tracker's, and people put those there too.
Slurm would take such an id for another job, or for none, and then start the job at once.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tracker.context import Context
from tracker.core.errors import InputError, JobNotFoundError, TrackerError
from tracker.core.public import Job
from tracker.core.records import AdoptableJob
from tracker.core.states import State
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.schedulers.slurm import dependencies
from tracker.schedulers.slurm.adapter import Slurm
from tracker.schedulers.slurm.dependencies import Condition
from tracker.store import queries, references

_RECENT = timedelta(days=1)
"""Of two jobs with one id, that which ended longer ago than this gives way to a more recent one."""
_OUR_KINDS = ("afterok", "afterany")


@dataclass
class Resolved:
    """These are the parts of a dependency that the tracker waits for, and those that Slurm does."""

    after_ok: list[int] = field(default_factory=list)
    after_any: list[int] = field(default_factory=list)
    for_slurm: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Readings:
    """These are the jobs that one id can stand for. An array has an entry for each task."""

    ours: Sequence[Job]
    """The tracker has this id for the job."""
    tracked: Sequence[Job]
    """Slurm has this id for the job, by the tracker's records."""
    listed: Sequence[AdoptableJob]
    """Slurm has this id for the job, by its queue or its accounting."""

    @property
    def agree(self) -> bool:
        return bool(self.ours) and self.ours[0] in self.tracked


def resolve(
    context: Context, cluster: Cluster, realm: str, text: str, *, prefer_slurm: bool
) -> Resolved:
    """Divide a dependency between the tracker and Slurm, or raise `InputError` if it is unclear.

    Where both have the same id for a job, the tracker waits for it, unless `prefer_slurm` is set.
    """
    conditions, needs_all = dependencies.parse(text), "?" not in text
    is_slurm = isinstance(cluster, Slurm)
    listed = _ask_slurm(cluster, realm, conditions) if isinstance(cluster, Slurm) else []
    resolved, left, taken = Resolved(), [], dict[int, Job]()
    for condition in conditions:
        we_can_wait = needs_all and condition.kind in _OUR_KINDS
        if not (is_slurm or we_can_wait):
            form = condition.kind if needs_all else "`?`"
            raise InputError(f"--dependency: only Slurm has {form}; use afterok or afterany")
        readings = _read(context, cluster, condition, listed)
        if readings.agree:
            is_ours = we_can_wait and not prefer_slurm
        else:
            is_ours = bool(condition.job) and _means_ours(condition, readings, context.now())
        if not is_ours:
            _check_not_failed(condition, readings)
            left.append(condition)
        elif we_can_wait:
            ids = resolved.after_ok if condition.kind == "afterok" else resolved.after_any
            ids += (job.id for job in readings.ours)
            taken |= {job.id: job for job in readings.ours if not readings.agree}
        else:
            raise InputError(
                f"--dependency: {condition.job} is the tracker's id, which works only with afterok "
                "and afterany, and without `?`; give Slurm's id, which `submit --parsable` prints"
            )
        if readings.ours and not (is_ours or readings.agree):
            resolved.notes.append(f"{condition.job} is taken as Slurm's id, and not the tracker's")
    if taken:
        resolved.notes.append(_describe_taken(list(taken.values())))
    resolved.for_slurm = ("," if needs_all else "?").join(map(str, left))
    return resolved


def _ask_slurm(slurm: Slurm, realm: str, conditions: Sequence[Condition]) -> list[AdoptableJob]:
    try:
        return slurm.find(realm, [condition.job for condition in conditions if condition.job])
    except QueryFailedError as error:
        raise TrackerError(
            f"cannot ask Slurm about the jobs in --dependency (for the tracker's ids, --after-ok "
            f"and --after-any need not ask): {error}"
        ) from None


def _read(
    context: Context, cluster: Cluster, condition: Condition, listed: Sequence[AdoptableJob]
) -> _Readings:
    ours: Sequence[Job] = ()
    tracked: Sequence[Job] = ()
    with context.database.read() as connection:
        with suppress(JobNotFoundError):
            if condition.job.isdecimal():
                ours = queries.with_its_tasks(connection, int(condition.job))
        with suppress(JobNotFoundError):
            if condition.job and isinstance(cluster, Slurm):
                ids = references.resolve(connection, f"{cluster.name}:{condition.job}")
                tracked = queries.get(connection, ids)
    return _Readings(ours, tracked, [job for job in listed if condition.is_about(job.native_id)])


def _means_ours(condition: Condition, readings: _Readings, now: datetime) -> bool:
    """Return whether the id is the tracker's. Raise `InputError` if it may be either or neither."""
    number, ours = condition.job, readings.ours
    slurms = readings.listed or readings.tracked
    if not (ours or slurms):
        raise InputError(f"--dependency: there is no job {number} to wait for")
    if not (ours and slurms):
        return bool(ours)

    def is_recent(ends: Iterable[datetime | None]) -> bool:
        return any(end is None or now - end < _RECENT for end in ends)

    ours_is_recent = is_recent(job.ended_at for job in ours)
    slurms_is_recent = is_recent(
        [job.records[-1].ended_at for job in readings.listed]
        or [job.ended_at for job in readings.tracked]
    )
    if ours_is_recent != slurms_is_recent:
        return ours_is_recent
    our_option = "--after-ok" if condition.kind == "afterok" else "--after-any"
    raise InputError(
        f"--dependency: {number} may be the tracker's job {number} ({ours[0].name}) or Slurm's "
        f"({slurms[0].name}). For the tracker's, write {our_option} {number}; for Slurm's, write "
        f"--scheduler-option=--dependency={condition.kind}:{number}"
    )


def _check_not_failed(condition: Condition, readings: _Readings) -> None:
    """Raise `InputError` if the condition has failed, and Slurm no longer knows that."""
    if failure := dependencies.find_forgotten_failure([condition], readings.listed):
        raise InputError(failure)
    if readings.listed or not readings.tracked or condition.kind in ("after", "afterany"):
        return
    if not all(job.state.ended for job in readings.tracked):
        raise InputError(
            f"--dependency: Slurm has forgotten its job {condition.job}, and the tracker has not "
            f"seen how it ended; use --after-ok {readings.tracked[0].id}"
        )
    if condition.has_failed(job.state is State.FINISHED for job in readings.tracked):
        raise InputError(dependencies.describe_failure(condition))


def _describe_taken(jobs: Sequence[Job]) -> str:
    first, others = jobs[0], f" and {len(jobs) - 1:,} more" if jobs[1:] else ""
    return (
        f"--dependency waits for the tracker's job {first.id} ({first.name}){others}; "
        "--after-ok and --after-any say that directly"
    )
