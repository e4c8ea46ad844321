"""Totals over all jobs, which are kept up to date in the transactions that change those jobs.

A row counts the jobs of a cluster that have one value of a measure. The measures `queue` and `run`
have times, rounded as a `Histogram` rounds them. An ended job also counts for `STATE:REASON`, with
no time. The values come from the `jobs` view, so the totals agree with what a scan of it finds.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from tracker.core.chunks import chunks
from tracker.core.job import JobSnapshot
from tracker.core.states import END_STATES
from tracker.core.stats import rounded
from tracker.store import bulk
from tracker.store.tables import TOTALS

QUEUE, RUN = "queue", "run"
COLUMNS = ("cluster", "state", "reason", "queue_seconds", "run_seconds")
"""These columns of the `jobs` view are all that statistics need."""

# The columns have no types, so that no time is spent on converting each row's values.
_VIEW = sa.table("jobs", *map(sa.column, ("id", *COLUMNS)))
_OF_ALL = sa.select(*(_VIEW.c[name] for name in COLUMNS))
_OF_SOME = _OF_ALL.where(_VIEW.c.id.in_(sa.bindparam("ids", expanding=True)))

_Counts = Counter[tuple[str, str, float]]


@contextmanager
def following(
    connection: sa.Connection, changes: Iterable[tuple[JobSnapshot, JobSnapshot]]
) -> Iterator[None]:
    """Adjust the totals for what the block writes. Each change is a locked job before and after."""
    before, after = [], []
    for old, new in changes:
        if (was := _counted(old)) != (now := _counted(new)):
            before += [old.id] if was else []
            after += [new.id] if now else []
    earlier = _count(connection, before)
    yield
    differences = _count(connection, after)
    differences.subtract(earlier)
    _add(connection, differences)


def remove(connection: sa.Connection, ids: Sequence[int]) -> None:
    """Take out these locked jobs, which are about to be deleted."""
    _add(connection, Counter({key: -jobs for key, jobs in _count(connection, ids).items()}))


def recount(connection: sa.Connection) -> None:
    """Count all jobs anew. The two databases round a time to milliseconds in different ways."""
    connection.execute(TOTALS.delete())
    _add(connection, _tally(connection.execute(_OF_ALL.execution_options(yield_per=5000))))


def _counted(job: JobSnapshot) -> tuple[object, ...] | None:
    """Return the facts that decide how a job is counted, or None if it is not counted at all."""
    attempt = job.latest
    times = (
        attempt
        and attempt.started_at
        and (attempt.started_at, attempt.queued_at, attempt.submitted_at)
    )
    if job.ended_at:
        return times, job.state, job.reason, job.started_at, job.ended_at
    return times or None


def _count(connection: sa.Connection, ids: Sequence[int]) -> _Counts:
    found = (connection.execute(_OF_SOME, {"ids": some}).all() for some in chunks(ids))
    return _tally(row for rows in found for row in rows)


def _tally(rows: Iterable[Sequence[Any]]) -> _Counts:
    def keys() -> Iterator[tuple[str, str, float]]:
        for cluster, state, reason, waited, ran in rows:
            if state in END_STATES:
                yield cluster, f"{state}:{reason or ''}", 0.0
            if waited is not None:
                yield cluster, QUEUE, rounded(waited)
            if ran is not None:
                yield cluster, RUN, rounded(ran)

    return Counter(keys())


def _add(connection: sa.Connection, differences: _Counts) -> None:
    # Every process locks the rows in the same order, so that no two can deadlock.
    rows = sorted((*key, jobs) for key, jobs in differences.items() if jobs)
    bulk.insert(connection, TOTALS, TOTALS.columns.keys(), rows, if_present="add")
