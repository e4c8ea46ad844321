"""Asks the schedulers what runs used, after their verdicts and apart from the polls.

Nothing here writes to a job, and a run's row is written only if it is still as it was read. So no
lease is needed, and a command can fetch what it is about to show while a daemon does the same.
"""

import atexit
import re
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from tracker.context import Context
from tracker.core import identity
from tracker.core.backoff import Backoff
from tracker.core.identity import CLOCK_SKEW
from tracker.core.job import JobSnapshot
from tracker.core.records import SchedulerRecord
from tracker.core.request import JobFilter
from tracker.core.states import Reason
from tracker.core.usage import UsageStatus
from tracker.hosts.base import HostDownError
from tracker.reconfigure.locations import accounting_query
from tracker.schedulers.base import NoUsageError, QueryFailedError
from tracker.schedulers.registry import Cluster
from tracker.store import jobs, usage, usage_queries
from tracker.store.database import DatabaseError
from tracker.store.tables import USAGE
from tracker.store.usage import Row
from tracker.store.usage_queries import Selection
from tracker.system import log

RUNS_PER_QUERY = 5000
_MAX_TRIES = 12
_BACKOFF = Backoff(timedelta(seconds=5), timedelta(hours=1))
_LONGEST_LAG = timedelta(minutes=15)
"""A scheduler that has a run's record, but no figures this long after its end, will have none."""
_LONGEST_BACKLOG = timedelta(days=1)
"""After an outage of accounting, the record itself may arrive this late."""
_USUAL_LAG = timedelta(seconds=5)
"""A command waits for the figures of a run that has ended less than this long ago."""
_PAUSE_SECONDS = 1
_PATIENCE = timedelta(seconds=10)


def collect_due(context: Context, cluster: Cluster) -> int:
    """Ask about one batch of the cluster's runs that are due, and return how many there were."""
    with context.database.read() as connection:
        is_due = USAGE.c.due_at <= context.now()
        rows = usage.find(connection, _on(cluster), is_due, limit=RUNS_PER_QUERY)
    _collect(context, cluster, rows)
    return len(rows)


def catch_up(context: Context, selection: Selection, patience: timedelta = _PATIENCE) -> None:
    """Ask now, due or not, about the selected jobs' runs whose figures are still to come.

    This returns within `patience`, even if a scheduler hangs. Its query is not cut short until the
    process exits, because that would also cut short what other threads run on the same host.
    """
    with context.database.read() as connection:
        names = usage_queries.clusters_waited_for(connection, selection)
    clusters = [context.clusters[name] for name in names if name in context.clusters]
    deadline = time.monotonic() + patience.total_seconds()
    for thread in [_start(context, cluster, selection, deadline) for cluster in clusters]:
        thread.join(deadline - time.monotonic())


def catch_up_for_query(context: Context, sql: str) -> None:
    """Catch up with all jobs, if a user's query may read the `usage` view."""
    if re.search(r"\busage\b", sql, re.IGNORECASE):
        catch_up(context, JobFilter())


def ask_again(context: Context, selection: Selection) -> None:
    """Start again with the selected jobs' runs that were given up, or never asked about."""
    with context.database.write() as connection:
        selected = usage_queries.among(connection, USAGE.c.job_id, selection)
        usage.ask_again(connection, selected, context.now())


def _start(
    context: Context, cluster: Cluster, selection: Selection, deadline: float
) -> threading.Thread:
    def work() -> None:
        try:
            _catch_up(context, cluster, selection, deadline)
        except DatabaseError as error:  # Someone who may only read still gets what is recorded.
            log.warning("usage_failed", cluster=cluster.name, error=error)
        except Exception:
            log.crash("usage_crashed", cluster=cluster.name)
        finally:
            atexit.unregister(abort)

    def abort() -> None:
        with cluster.host.aborting():
            thread.join(_PAUSE_SECONDS)

    thread = threading.Thread(target=work, daemon=True)
    atexit.register(abort)
    thread.start()
    return thread


def _catch_up(context: Context, cluster: Cluster, selection: Selection, deadline: float) -> None:
    while time.monotonic() < deadline:
        with context.database.read() as connection:
            selected = usage_queries.among(connection, USAGE.c.job_id, selection)
            rows = usage.find(
                connection, _on(cluster), usage.IS_WAITING, selected, limit=RUNS_PER_QUERY
            )
        if not rows:
            return
        left = [row for row in _collect(context, cluster, rows) if row.due_at]
        if len(left) < len(rows) == RUNS_PER_QUERY:
            continue
        pause = max(_PAUSE_SECONDS, cluster.settings.min_query_interval.total_seconds())
        just_now = context.now() - _USUAL_LAG
        is_lagging = any(row.ended_at and row.ended_at > just_now and not row.note for row in left)
        if not is_lagging or time.monotonic() + 2 * pause > deadline:
            return
        time.sleep(pause)


def _on(cluster: Cluster) -> sa.ColumnElement[bool]:
    return USAGE.c.cluster == cluster.name


def _collect(context: Context, cluster: Cluster, rows: Sequence[Row]) -> list[Row]:
    """Make one query for each realm of these runs, and store and return their new rows."""
    if not rows:
        return []
    with context.database.read() as connection:
        found = jobs.at_each_attempt(connection, list({row.job_id for row in rows}), first=1)
        attempts = {(job.id, job.attempt.number): job for job in found}
    realms: dict[str, list[tuple[Row, JobSnapshot]]] = defaultdict(list)
    for row in rows:
        if job := attempts.get((row.job_id, row.attempt)):  # It may just have been pruned.
            realms[job.attempt.realm].append((row, job))
    changes = [
        change for realm, runs in realms.items() for change in _ask(context, cluster, realm, runs)
    ]
    for batch in context.database.batches([(old, new) for old, new in changes if new != old]):
        with context.database.write() as connection:
            usage.amend(connection, batch)
    return [new for _, new in changes]


def _ask(
    context: Context, cluster: Cluster, realm: str, runs: Sequence[tuple[Row, JobSnapshot]]
) -> list[tuple[Row, Row]]:
    queries = {accounting_query(context, job): None for _, job in runs if job.attempt.native_id}
    by_id = defaultdict(list)
    try:
        for record in cluster.usage(realm, list(queries)):
            by_id[record.native_id].append(record)
    except NoUsageError as error:
        return [(row, _given_up(row, str(error))) for row, _ in runs]
    except (QueryFailedError, HostDownError) as error:
        log.info("usage_failed", cluster=cluster.name, error=error)
        why = f"the last query failed: {error}"
        return [(row, _put_off(row._replace(note=why), context.now(), why)) for row, _ in runs]
    now = context.now()
    return [(row, _settle(row, job, by_id[str(job.attempt.native_id)], now)) for row, job in runs]


def _settle(row: Row, job: JobSnapshot, found: Sequence[SchedulerRecord], now: datetime) -> Row:
    """Return a run's row as it should be, given the records that have its attempt's native id."""
    records = identity.own_records(job, found)
    by_run = {
        (position if record.restarts is None else record.restarts) + 1: record
        for position, record in enumerate(records)
    }
    record = by_run.get(row.run)
    if row.started_at and len(records) < job.attempt.runs:  # Early records may have been dropped.
        record = next((it for it in records if it.started_at == row.started_at), record)
    if record and record.started_at and record.started_at > (row.ended_at or now) + CLOCK_SKEW:
        return _given_up(row, "the scheduler has since given its id to another job")
    if record and record.usage:
        return row.with_figures(record.usage)._replace(
            started_at=record.started_at or row.started_at,
            ended_at=record.ended_at or row.ended_at,
        )
    if record is None and max(by_run, default=0) > row.run:
        return _given_up(row, "the scheduler keeps figures only for a later run")
    why = f"the scheduler has no {'figures for' if record else 'record of'} it"
    if row.reason is Reason.LOST:  # Should the job turn up after all, its run gets a new row.
        return _given_up(row, why)
    if row.ended_at and now - row.ended_at > (_LONGEST_LAG if record else _LONGEST_BACKLOG):
        return _given_up(row, why)
    return _put_off(row._replace(note=None), now, why)


def _put_off(row: Row, now: datetime, why: str) -> Row:
    """Count a try that brought no figures, unless it was made early because a person asked."""
    if row.due_at and row.due_at > now:
        return row
    if (tries := row.tries + 1) >= _MAX_TRIES:
        return _given_up(row, why)
    return row._replace(tries=tries, due_at=now + _BACKOFF.after(tries))


def _given_up(row: Row, why: str) -> Row:
    return row._replace(status=UsageStatus.UNAVAILABLE, note=why, due_at=None)
