"""The rules that find the records which are still open, although their runs are over."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from tracker.core.records import AdoptableJob, Phase
from tracker.core.reports import Ending
from tracker.core.states import Reason, State
from tracker.reporters.clustercockpit import numbering, runs
from tracker.reporters.clustercockpit.numbering import PER_RERUN
from tracker.reporters.clustercockpit.server import Key
from tracker.reporters.clustercockpit.settings import CockpitSettings

_MAY_BE_RUNNING = (Phase.RUNNING, Phase.SUSPENDED, Phase.ENDING, Phase.UNKNOWN)
_ENDS = {Phase.COMPLETED: State.FINISHED, Phase.CANCELLED: State.CANCELLED}


class Stop(NamedTuple):
    """A stop says how and why a record is to be stopped."""

    key: Key
    at: datetime
    state: str
    why: str
    job_id: int | None = None


def of_ended_jobs(
    records: Sequence[Key], endings: Iterable[Ending], settings: CockpitSettings
) -> Iterator[Stop]:
    """Yield a stop for each record of a job that the tracker has seen end."""
    by_number: dict[int, set[Key]] = defaultdict(set)
    for key in records:
        by_number[key.number % PER_RERUN].add(key)
    for end in endings:
        own = numbering.of(end.job_id, end.native_id, end.own_id, settings).job
        its_records = by_number.get(own % PER_RERUN, set())
        # A later start means a reused id.
        for key in sorted(key for key in its_records if _start(key) <= end.at):
            its_records.remove(key)
            state = runs.state_for(end.state, end.reason)
            yield Stop(key, end.at, state, f"job {end.job_id} has ended", end.job_id)


def of_unmatched(key: Key, job: AdoptableJob | None, *, is_tracked_as_running: bool) -> Stop | None:
    """Return the stop for a record, or None if the scheduler's account of its job matches it.

    If the tracker still has the job as running, its own report of the run's end is about to come.
    """
    record = job.records[-1] if job else None
    began = record and record.started_at
    if record and began and (began - _start(key)).total_seconds() > runs.MAX_SKEW:
        return Stop(key, began, runs.PREEMPTED, f"{record.native_id} has begun another run")
    if is_tracked_as_running or (record and record.phase in _MAY_BE_RUNNING):
        return None
    if not (job and record):
        return Stop(key, _start(key), "cancelled", "the scheduler does not know its job")
    if record.phase.final:
        state = runs.state_for(_ENDS.get(record.phase, State.FAILED), record.reason)
    else:
        state = "failed" if record.reason is Reason.SCHEDULER else runs.PREEMPTED
    at = record.ended_at or job.changed_at or _start(key)
    return Stop(key, at, state, f"{record.native_id} is not running")


def _start(key: Key) -> datetime:
    return datetime.fromtimestamp(key.start or 0, UTC)
