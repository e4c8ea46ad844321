"""These trials time transitions in bulk, against the bare driver writing the same rows.

Each transition starts a job, and writes a row of history and a report.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa

from benchmarks.figures import Figure, Target, Work
from benchmarks.filling import fill
from benchmarks.measuring import check, in_new_process, long_rounds, peak_megabytes, seconds
from benchmarks.sites import Site, count, open_session
from sandboxes import start_sandbox
from tracker import Tracker
from tracker.core.chunks import BATCH
from tracker.core.records import Phase, SchedulerRecord
from tracker.lifecycle import rules
from tracker.store import jobs
from tracker.store.tables import ATTEMPTS, HISTORY, JOBS, OUTBOX

_SQLITE = Work("Transitions on SQLite", "sqlite3", Target(2, 100_000))
_SQLITE_WAIT = Work("The longest that a submit takes meanwhile", target=Target(1, 100_000))
_POSTGRES = Work("Transitions on PostgreSQL", "psycopg")
_POSTGRES_WAIT = Work("The longest that a submit takes there")

_REPORTER = """
[reporters.audit]
kind = "command"
command = ["true"]
states = ["running", "finished"]
"""
_QUEUED = SchedulerRecord("", Phase.QUEUED, "PENDING")

Row = tuple[Any, ...]


def on_sqlite(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    def new_site(name: str) -> Site:
        return Site.new(directory / name, _REPORTER)

    return _trial(_SQLITE, _SQLITE_WAIT, size, rounds, new_site)


def on_postgres(directory: Path, size: int, rounds: int) -> Iterator[Figure]:
    def new_site(name: str) -> Site:
        server = os.environ["POSTGRES_SANDBOX_URL"]
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return Site.new(directory / name, _REPORTER, database=f"{server.rpartition('/')[0]}/{name}")

    with start_sandbox("postgres", POSTGRES_SANDBOX_FSYNC="on"):
        yield from _trial(_POSTGRES, _POSTGRES_WAIT, size, rounds, new_site)


def _trial(
    work: Work, wait: Work, size: int, rounds: int, new_site: Callable[[str], Site]
) -> Iterator[Figure]:
    running = SchedulerRecord(
        "", Phase.RUNNING, "RUNNING", hosts="node1", started_at=datetime.now(UTC)
    )
    turns = []
    for turn in long_rounds(rounds):
        ours, raw = new_site(f"ours{turn}"), new_site(f"raw{turn}")
        for site in (ours, raw):
            with site.open() as context:
                ids = fill(context, size, _QUEUED)
        before = _read_rows(ours)
        took, megabytes = in_new_process(_apply_record, ours, ids, running, "running")
        turns.append((took, _time_driver_writes(raw, before, _read_rows(ours), size)))
    yield Figure.of_turns(work, size, turns, megabytes)

    # Submits are timed during a second transition, so that they do not slow the one timed above.
    finished = running._replace(phase=Phase.COMPLETED, detail="COMPLETED", exit_code=0)
    writer = threading.Thread(
        target=in_new_process, args=(_apply_record, ours, ids, finished, "finished")
    )
    with Tracker.open(ours.settings) as tracker:
        waits = []
        writer.start()
        while writer.is_alive():
            waits.append(seconds(lambda: tracker.submit(command="true")))
            writer.join(0.1)
        check(tracker.get(ids[-1]).state == "finished", "the jobs were moved meanwhile")
    yield Figure(wait, size, max(waits))


def _apply_record(
    site: Site, ids: Sequence[int], record: SchedulerRecord, state: str
) -> tuple[float, float]:
    """Apply a record to each job, and return the seconds taken and the peak memory.

    The time covers reading the jobs, the rules, the state machine, the writes and the log.
    """
    site.configure_like_daemon()
    with open_session(site) as session:
        now = session.context.now()
        took = seconds(
            lambda: jobs.update_locked(session.lease, ids, now, lambda s: rules.follow(s, record))
        )
        check(count(session.context, state) == len(ids), f"each job is {state}")
    return took, peak_megabytes()


def _read_rows(site: Site) -> dict[sa.Table, list[Row]]:
    """Return the rows of each table as the driver returns them, without conversions."""
    with site.open() as context, context.database.read() as connection:
        queries = {
            t: t.select().order_by(*t.primary_key) for t in (JOBS, ATTEMPTS, HISTORY, OUTBOX)
        }
        return {t: list(map(tuple, connection.exec_driver_sql(str(q)))) for t, q in queries.items()}


def _time_driver_writes(
    site: Site, before: dict[sa.Table, list[Row]], after: dict[sa.Table, list[Row]], size: int
) -> float:
    """Return the seconds that the bare driver takes to turn `before` into `after`.

    The driver writes only the columns that changed, from rows that were prepared beforehand, in
    transactions as large as the tracker's.
    """
    with site.open() as context, closing(context.database.engine.raw_connection()) as driver:
        mark = "?" if context.database.path else "%s"
        writes = [_update(t, before[t], after[t], mark) for t in (JOBS, ATTEMPTS)]
        writes += [_insert(t, after[t][len(before[t]) :], mark) for t in (HISTORY, OUTBOX)]
        check(
            all(len(rows) == size for _, rows in writes), "a transition wrote a row in each table"
        )

        def write() -> None:
            cursor = driver.cursor()
            for start in range(0, size, BATCH):
                if context.database.path:
                    cursor.execute("BEGIN IMMEDIATE")
                for statement, rows in writes:
                    cursor.executemany(statement, rows[start : start + BATCH])
                driver.commit()

        took = seconds(write)
        check(count(context, "running") == size, "the driver wrote each job")
    return took


def _update(table: sa.Table, old: list[Row], new: list[Row], mark: str) -> tuple[str, list[Row]]:
    columns = list(table.columns)
    changed = [n for n in range(len(columns)) if old[0][n] != new[0][n]]
    keys = [n for n, column in enumerate(columns) if column.primary_key]
    values, which = ([f'"{columns[n].name}" = {mark}' for n in part] for part in (changed, keys))
    statement = f"UPDATE {table.name} SET {', '.join(values)} WHERE {' AND '.join(which)}"
    return statement, [tuple(row[n] for n in changed + keys) for row in new]


def _insert(table: sa.Table, rows: list[Row], mark: str) -> tuple[str, list[Row]]:
    """Return an INSERT and its rows, leaving out the generated id and the null columns."""
    given = [n for n, value in enumerate(rows[0]) if n and value is not None]
    names, marks = (table.columns[n].name for n in given), [mark] * len(given)
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(marks)})"
    return statement, [tuple(row[n] for n in given) for row in rows]
