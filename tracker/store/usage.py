"""Writes what runs used.

A run gets its row in the transaction that ends it. If the scheduler's figures are still to come,
the row has a time at which it is due, so the table is also the list of what remains to be asked.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core import hostlists
from tracker.core.chunks import chunks
from tracker.core.job import Attempt
from tracker.core.spec import Spec
from tracker.core.states import Reason
from tracker.core.usage import MEGABYTE, EndedRun, RunOutcome, Usage, UsageStatus
from tracker.lifecycle.machine import JobUpdate
from tracker.store import bulk
from tracker.store.tables import USAGE, StoredJob, StoredUsage

_LARGEST_COUNT, _LARGEST_SIZE = 2**31 - 1, 2**63 - 1
"""No request, however absurd, may overflow its column and so keep a verdict from being stored."""


class Row(NamedTuple):
    """One run, as it is stored."""

    job_id: int
    attempt: int
    run: int
    cluster: str
    account: str | None
    outcome: RunOutcome
    reason: Reason | None
    started_at: datetime | None
    ended_at: datetime | None
    status: UsageStatus
    note: str | None
    tries: int
    due_at: datetime | None
    figures: Usage
    """This field must stay the last, because it is spread over several columns."""

    @property
    def key(self) -> tuple[int, int, int]:
        return self.job_id, self.attempt, self.run

    def with_figures(self, figures: Usage) -> "Row":
        """Return the row with the scheduler's figures, which take precedence over its own."""
        known = self.figures.updated_by(figures)
        if known.cpu_seconds is not None and not (known.cpus or known.requested_cpus):
            known = known._replace(requested_cpus=1)  # As on `local`, which allocates nothing.
        return self._replace(status=UsageStatus.RECORDED, note=None, due_at=None, figures=known)


_COLUMNS = (*Row._fields[:-1], *Usage._fields)
_SELECT = sa.select(*attrgetter(*_COLUMNS)(StoredUsage))
IS_WAITING = col(StoredUsage.due_at).is_not(None)


def add(connection: sa.Connection, updates: Sequence[JobUpdate]) -> None:
    """Write a row for each run that these updates end. Call it before their specs are replaced.

    A run can end twice, if it was taken for lost and turns up. Its row is then replaced.
    """
    ending = {update.job.id: update for update in updates if update.ended_runs}
    query, rows = select(StoredJob.id, StoredJob.spec), []
    for ids in chunks(list(ending)):
        for job_id, text in connection.execute(query.where(col(StoredJob.id).in_(ids))).all():
            update = ending[job_id]
            spec = _readable(text)
            rows += [_flat(_new_row(update, run, spec)) for run in update.ended_runs]
    bulk.insert(connection, USAGE, _COLUMNS, rows, if_present="replace")


def find(connection: sa.Connection, *where: sa.ColumnElement[bool], limit: int) -> list[Row]:
    """Return the first of the matching runs, in the order in which they are due."""
    query = _SELECT.where(*where).order_by(col(StoredUsage.due_at)).limit(limit)
    return list(map(_to_row, connection.execute(query)))


def amend(connection: sa.Connection, changes: Iterable[tuple[Row, Row]]) -> None:
    """Replace each old row with its new one, unless it has been written since it was read."""
    for batch in chunks(list(changes)):
        query = _SELECT.where(col(StoredUsage.job_id).in_({old.job_id for old, _ in batch}))
        locked = query.order_by(*USAGE.primary_key.columns).with_for_update()
        present = set(map(_to_row, connection.execute(locked)))
        edits = (bulk.Edit(old.key, _flat(old), _flat(new)) for old, new in batch if old in present)
        bulk.amend(connection, USAGE, _COLUMNS, edits)


def ask_again(connection: sa.Connection, where: sa.ColumnElement[bool], now: datetime) -> None:
    """Make those of the matching runs due that were left without figures."""
    given_up = col(StoredUsage.status) == UsageStatus.UNAVAILABLE
    values = {"status": UsageStatus.WAITING, "note": None, "tries": 0, "due_at": now}
    connection.execute(sa.update(StoredUsage).where(where, given_up).values(values))


def _readable(spec: str) -> Spec:
    """Return a stored spec. A damaged one asks for nothing, so that its job can still end."""
    try:
        return Spec.from_json(spec)
    except (ValueError, TypeError, AttributeError):
        return Spec(name="", argv=(), workdir="", environment="")


def _new_row(update: JobUpdate, run: EndedRun, spec: Spec) -> Row:
    job, attempt = update.job, update.job.attempt
    row = Row(
        job.id,
        attempt.number,
        run.number,
        job.cluster,
        attempt.allocation.project or spec.account,
        run.outcome,
        run.reason,
        run.started_at,
        run.ended_at,
        UsageStatus.WAITING,
        note=None,
        tries=0,
        due_at=update.now,
        figures=_known_from_polls(attempt, run, spec),
    )
    return row.with_figures(run.usage) if run.usage else row


def _known_from_polls(attempt: Attempt, run: EndedRun, spec: Spec) -> Usage:
    """Return what is known of a run without the scheduler's figures."""
    given, nodes = attempt.allocation, _count_hosts(attempt.hosts or "") or spec.nodes
    length = run.started_at and run.ended_at and (run.ended_at - run.started_at).total_seconds()
    gpu_type, _, gpus = (spec.gpus or "").rpartition(":")
    cpus = (spec.cpus or 1) * (spec.ntasks or spec.nodes or 1) if spec.cpus or spec.ntasks else None
    return Usage(
        run_seconds=length if length and length > 0 else None,
        nodes=nodes,
        cpus=given.cpus,
        gpus=given.gpus,
        gpu_type=gpu_type or None,
        memory_bytes=_on_all_nodes(given.memory_mb, nodes),
        requested_cpus=min(cpus, _LARGEST_COUNT) if cpus else None,
        requested_gpus=min(int(gpus), _LARGEST_COUNT) if gpus.isdecimal() else None,
        requested_memory_bytes=_on_all_nodes(spec.memory_mb, nodes),
        time_limit_seconds=attempt.time_limit_seconds or spec.time_seconds or None,
    )


def _on_all_nodes(megabytes: int | None, nodes: int | None) -> int | None:
    return min(megabytes * MEGABYTE * (nodes or 1), _LARGEST_SIZE) if megabytes else None


@lru_cache(maxsize=1024)
def _count_hosts(hosts: str) -> int:
    return len(hostlists.expand(hosts))


def _flat(row: Row) -> bulk.Row:
    return row[:-1] + row.figures


def _to_row(values: bulk.Row) -> Row:
    start = -len(Usage._fields)
    return Row._make((*values[:start], Usage._make(values[start:])))
