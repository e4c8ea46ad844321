"""This module fills a database with copies of one job that went through the real rules."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from benchmarks.sites import CLUSTER, hold_lease
from tracker import Tracker
from tracker.context import Context
from tracker.core.records import Accepted, SchedulerRecord
from tracker.lifecycle import handshake, rules
from tracker.lifecycle.machine import JobUpdate
from tracker.store import jobs, leases
from tracker.store.database import is_sqlite
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS, OUTBOX

FIRST_ID = 10**7
"""A job's native id is this number plus the tracker's id."""

_TOKEN_PREFIX = "abcdef012345"


def token_of(native_id: int) -> str:
    return f"{_TOKEN_PREFIX}{native_id}"


def fill(context: Context, number: int, *records: SchedulerRecord) -> range:
    """Add jobs that were submitted and then polled as `records`, and return their ids."""
    if not number:
        return range(0)
    first = Tracker(context).submit(command=["./solve", "--mesh", "fine"], labels={"run": "7"}).id

    def apply_records(update: JobUpdate) -> None:
        handshake.begin_submission(update, token_of(FIRST_ID + first), realm="")
        handshake.record_response(update, Accepted(str(FIRST_ID + first)))
        for record in records:
            rules.follow(update, record)
            rules.annotate(update, record)

    with hold_lease(context, leases.for_cluster(CLUSTER)) as lease:
        jobs.update_locked(lease, [first], context.now(), apply_records)
    ids = range(first, first + number)
    if number > 1:
        with context.database.write(patient=True) as connection:
            _copy(connection, first, ids[1:])
    return ids


def _copy(connection: sa.Connection, original: int, ids: range) -> None:
    start = sa.select(sa.literal(ids[0], sa.Integer).label("id")).cte("copies", recursive=True)
    copies = start.union_all(sa.select(start.c.id + 1).where(start.c.id < ids[-1]))
    native_id = sa.cast(copies.c.id + FIRST_ID, sa.String)
    own: Mapping[sa.Table, Mapping[str, Any]] = {
        JOBS: {"id": copies.c.id},
        ATTEMPTS: {
            "job_id": copies.c.id,
            "native_id": native_id,
            "token": _TOKEN_PREFIX + native_id,
        },
        HISTORY: {"job_id": copies.c.id},
        OUTBOX: {"job_id": copies.c.id},
    }
    for table, values in own.items():
        columns = {c.name: c for c in table.columns if c.name != "id"} | dict(values)
        job_column = table.c.id if table is JOBS else table.c.job_id
        query = sa.select(*columns.values()).select_from(copies.join(table, job_column == original))
        query = query.order_by(copies.c.id, *table.primary_key)
        connection.execute(table.insert().from_select(list(columns), query))
    if not is_sqlite(connection):
        sequence = sa.func.pg_get_serial_sequence(JOBS.name, "id")
        connection.execute(sa.select(sa.func.setval(sequence, ids[-1])))
        connection.exec_driver_sql("ANALYZE")
