"""Reads jobs as the rules see them, and writes the updates that the rules make.

An update is written whole, with its history and its effects, and only if nobody has written to the
job since it was read.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.chunks import chunks
from tracker.core.errors import JobNotFoundError
from tracker.core.job import JobSnapshot, Verdict
from tracker.core.spec import Spec
from tracker.core.states import Stage
from tracker.lifecycle import checkpoints, transfers
from tracker.lifecycle.events import HistoryEntry
from tracker.lifecycle.machine import JobUpdate
from tracker.store import components, job_rows, journal, outbox, specs, totals, usage
from tracker.store.database import Database, is_sqlite
from tracker.store.leases import ADMISSION, TRANSFERS, VERIFICATION, Lease
from tracker.store.tables import StoredAttempt, StoredJob
from tracker.system import log

_BY_IDS = job_rows.SELECT.where(col(StoredJob.id).in_(sa.bindparam("ids"))).order_by(
    col(StoredJob.id)
)
_LOCK = (
    select(StoredJob.id, StoredJob.version)
    .where(col(StoredJob.id).in_(sa.bindparam("ids")))
    .order_by(col(StoredJob.id))
    .with_for_update()
)


def verdicts(connection: sa.Connection) -> dict[int, Verdict]:
    """Return the scheduler's verdict for each job that waits for verification or a download."""
    query = select(StoredAttempt.job_id, col(StoredAttempt.verdict))
    rows = connection.execute(query.where(col(StoredAttempt.verdict).is_not(None)))
    return {job_id: verdict for job_id, verdict in rows if verdict}


def unverified(connection: sa.Connection) -> dict[int, Verdict]:
    """Return the scheduler's verdict for each job that waits for verification."""
    return {job_id: it for job_id, it in verdicts(connection).items() if not it.is_verified}


def get(connection: sa.Connection, job_id: int) -> JobSnapshot:
    """Load one job, or raise `JobNotFoundError`."""
    if found := get_many(connection, [job_id]):
        return found[0]
    raise JobNotFoundError(f"there is no job {job_id}")


def get_many(connection: sa.Connection, ids: Sequence[int]) -> list[JobSnapshot]:
    """Load those of these jobs that exist, in order of id."""
    found = (job_rows.read(connection, _BY_IDS, ids=chunk) for chunk in chunks(sorted(ids)))
    return _with_specs(connection, list(chain.from_iterable(found)))


def at_each_attempt(
    connection: sa.Connection, ids: Sequence[int], first: int
) -> Iterator[JobSnapshot]:
    """Yield each job once for each attempt from `first` on, as if that attempt were its latest."""
    query = sa.select(*job_rows.SELECT.selected_columns).join_from(StoredJob, StoredAttempt)
    query = query.where(col(StoredAttempt.number) >= first).order_by(col(StoredAttempt.number))
    for chunk in chunks(ids):
        yield from job_rows.read(connection, query.where(col(StoredJob.id).in_(chunk)))


def get_specs(connection: sa.Connection, ids: Sequence[int]) -> dict[int, Spec]:
    query = select(StoredJob.id, StoredJob.spec)
    return {
        id_: Spec.from_json(text)
        for chunk in chunks(ids)
        for id_, text in connection.execute(query.where(col(StoredJob.id).in_(chunk)))
    }


def lock(connection: sa.Connection, ids: Sequence[int]) -> dict[int, int]:
    """Lock these jobs until the transaction ends, and return their versions.

    The locks are taken in order of id, so that two writers cannot deadlock.
    """
    versions: dict[int, int] = {}
    for chunk in chunks(sorted(ids)):
        versions.update(connection.execute(_LOCK, {"ids": chunk}).all())
    return versions


def begin_updates(connection: sa.Connection, ids: Sequence[int], now: datetime) -> list[JobUpdate]:
    """Lock these jobs and start an update for each, which cannot go stale in this transaction."""
    if not is_sqlite(connection):  # On SQLite, a write transaction has locked every job already.
        lock(connection, ids)
    return [JobUpdate(job, now) for job in get_many(connection, ids)]


def update_locked(
    lease: Lease, ids: Sequence[int], now: datetime, decide: Callable[[JobUpdate], None]
) -> list[JobUpdate]:
    """Lock each job, let `decide` update it, and commit. Return all the updates.

    Use this for facts that stay true whatever has happened to the job meanwhile, such as the
    scheduler's response to a submission.
    """
    updates = []
    for batch in lease.batches(ids):
        with lease.write() as connection:
            begun = begin_updates(connection, batch, now)
            for update in begun:
                decide(update)
            write(connection, begun)
        log_transitions(begun)
        updates += begun
    return updates


def commit_if_unchanged(
    writer: Lease | Database,
    updates: Sequence[JobUpdate],
    also: Callable[[sa.Connection, Sequence[JobUpdate]], None] = lambda connection, updates: None,
) -> list[JobUpdate]:
    """Commit the updates whose jobs are still as they were read, and return those updates.

    `also` is called inside each transaction, with the updates that this transaction writes.
    """
    written: list[JobUpdate] = []
    for batch in writer.batches([update for update in updates if update.changed]):
        with writer.write() as connection:
            versions = lock(connection, [update.job.id for update in batch])
            fresh = [u for u in batch if versions.get(u.job.id) == u.base.version]
            write(connection, fresh)
            also(connection, fresh)
        log_transitions(fresh)
        written += fresh
    return written


def write(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    """Write updates with their history and effects, and wake the workers that they concern.

    The caller must have locked the jobs, and must know that the updates are not stale.
    """
    updates = [update for update in updates if update.changed]
    with totals.following(connection, ((update.base, update.job) for update in updates)):
        job_rows.write(connection, updates)
    outbox.record(connection, updates)
    usage.add(connection, updates)
    checkpoint(connection, filter(checkpoints.is_due, updates))
    raised = [(u, u.job.spec) for u in updates if u.job.spec and u.job.spec is not u.base.spec]
    specs.replace(connection, [specs.Change.of(u.job, u.now, spec) for u, spec in raised])
    to_wake = [target for update in updates for target, _ in update.reports]
    if any(map(_concerns_admission, updates)):
        to_wake.append(ADMISSION)
    if any(u.job.verdict and not (u.base.verdict or u.job.verdict.is_verified) for u in updates):
        to_wake.append(VERIFICATION)
    if any(transfers.awaits(u.job) is not transfers.awaits(u.base) for u in updates):
        to_wake.append(TRANSFERS)
    components.wake(connection, to_wake)


def checkpoint(connection: sa.Connection, updates: Iterable[JobUpdate]) -> None:
    """Put in the journal how far these jobs have got, in case a backup is restored."""
    journal.record(connection, "checkpoints", list(map(checkpoints.of, updates)))


def log_transitions(updates: Sequence[JobUpdate]) -> None:
    """Log each transition of these updates. Call it after they have been committed."""
    lines = (_log_fields(update.job, entry) for update in updates for entry in update.history)
    log.each("transition", lines)


def _with_specs(connection: sa.Connection, found: list[JobSnapshot]) -> list[JobSnapshot]:
    """Add the spec to each job whose retries may change it."""
    loaded = get_specs(connection, [job.id for job in found if job.policy.raises_limits])
    return [job._replace(spec=loaded.get(job.id)) for job in found] if loaded else found


def _concerns_admission(update: JobUpdate) -> bool:
    job = update.job
    return job.state.ended or job.stage is Stage.WAITING or job.stage is not update.base.stage


def _log_fields(job: JobSnapshot, entry: HistoryEntry) -> dict[str, object]:
    return {
        "job": job.id,
        "event": entry.event,
        "from": entry.from_state,
        "to": entry.to_state,
        "reason": entry.reason,
        "exit_code": job.exit_code if entry.to_state.ended else None,
        "cluster": job.cluster,
        "native_id": job.latest and job.latest.native_id,
        "detail": entry.detail,
    }
