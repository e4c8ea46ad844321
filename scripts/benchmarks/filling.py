"""This module fills a database with copies of one job that went through the real rules."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from benchmarks.sites import CLUSTER, hold_lease
from tracker import Tracker
from tracker.context import Context
from tracker.core.chunks import chunks
from tracker.core.records import Accepted, SchedulerRecord
from tracker.lifecycle import handshake, rules
from tracker.lifecycle.machine import JobUpdate
from tracker.store import jobs, leases, terms, totals
from tracker.store.database import is_sqlite
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS, OUTBOX, TERMS

FIRST_ID = 10**7
"""A job's native id is this number plus the tracker's id."""

_TOKEN_PREFIX = "abcdef012345"
_AT_ONCE = 50_000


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
            [original] = terms.stored(connection, [first])
            for some in chunks(ids[1:], _AT_ONCE):
                terms.add(connection, (original._replace(id=id_) for id_ in some))
            totals.recount(connection)
    return ids


def vary(context: Context, ids: range) -> None:
    """Make ended jobs on SQLite unlike each other, as those of a real history are.

    They are submitted ten seconds apart, in sweeps of a thousand that each have a name, a label and
    a group. Each has a parameter of its own, and waits and runs for up to some hours.
    """
    is_one = sa.text("id BETWEEN :first AND :last").bindparams(first=ids[0], last=ids[-1])

    def time(*seconds: str) -> sa.TextClause:
        start = f"strftime('%s', 'now') - 86400 + 10 * (id - {ids[-1]})"
        return sa.text(
            f"strftime('%Y-%m-%d %H:%M:%f000', {' + '.join((start, *seconds))}, 'unixepoch')"
        )

    wait, run = "(id % 997) * (id % 1009) / 100.0", "(id % 9973) * (id % 101) / 50.0"
    sweep = f"id - (id - {ids[0]}) % 1000"
    values = {
        "created_at": time(),
        "started_at": time(wait),
        "ended_at": time(wait, run),
        "sweep_id": sa.text(sweep),
        "name": sa.text(f"'solve-' || ({sweep}) || '-' || id"),
        "group_name": sa.text(f"'group-' || ({sweep})"),
        "labels": sa.text(f"json_object('run', '7', 'sweep', CAST({sweep} AS text))"),
        "parameters": sa.text("json_object('seed', CAST(id AS text))"),
    }
    own = JOBS.c.id == ATTEMPTS.c.job_id
    times = {
        name: sa.select(JOBS.c[source]).where(own).scalar_subquery()
        for name, source in (("queued_at", "created_at"), ("started_at", "started_at"))
    }
    with context.database.write(patient=True) as connection:
        connection.execute(TERMS.delete().where(TERMS.c.job_id.between(ids[0], ids[-1])))
        connection.execute(JOBS.update().where(is_one).values(values))
        of_them = ATTEMPTS.c.job_id.between(ids[0], ids[-1])
        connection.execute(ATTEMPTS.update().where(of_them).values(times))
        for some in chunks(ids, _AT_ONCE):
            terms.add(connection, terms.stored(connection, some))
        totals.recount(connection)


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
