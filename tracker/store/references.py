"""Finds the jobs that a user names: by an id, a range of ids, `last`, or CLUSTER:NATIVE_ID."""

import re
import sys
from collections.abc import Sequence

import sqlalchemy as sa
from sqlmodel import col, select

from tracker.core.arrays import as_ranges
from tracker.core.errors import InputError, JobNotFoundError
from tracker.store import counts
from tracker.store.database import is_sqlite
from tracker.store.live import IS_VISIBLE
from tracker.store.tables import StoredAttempt, StoredJob
from tracker.system.processes import user_name

MAX_ID = 2**63 - 1
_ID_OR_RANGE = re.compile(r"(\d+)(?:-(\d+))?", re.ASCII)
_LAST = "last"
_SWEEP = "sweep"
"""`sweep:41` names all of a sweep, unless jobs have been given to a cluster of that name."""


def resolve(connection: sa.Connection, reference: int | str) -> list[int]:
    """Return the ids that a user means, in order.

    A lone id is returned without a look at the database. Any other reference stands for the jobs
    that exist, and raises `JobNotFoundError` if there is none.
    """
    text = str(reference).strip()
    if as_lone_id(text) is not None:
        return [int(text[:30])]
    query = select(StoredJob.id).where(named_by(connection, text), IS_VISIBLE)
    if ids := sorted(connection.scalars(query)):
        return ids
    raise JobNotFoundError(f"there is no job {text}")


def require_one(reference: object, ids: Sequence[int]) -> None:
    """Raise `InputError` if a reference that must name one job has named all these."""
    if ids[1:]:
        what = "an array" if ":" in str(reference) else f"{len(ids):,} jobs"
        raise InputError(f"{reference} is {what}; name one, such as job {ids[0]}")


def of_array(connection: sa.Connection, tasks: Sequence[int]) -> str:
    """Return the text by which a user can name all these tasks of one array, and no other job."""
    sweep = f"{_SWEEP}:{tasks[0]}"
    is_whole = not _has_cluster(connection, _SWEEP) and resolve(connection, sweep) == list(tasks)
    return sweep if is_whole else as_ranges(tasks)


def sweeps_of(connection: sa.Connection, reference: str) -> sa.Select[int | None]:
    """Select the sweep id of each job that a reference names, or raise `JobNotFoundError`.

    The id of a sweep still names it after its first job has been pruned.
    """
    text = reference.strip()
    named = named_by(connection, text)
    if (number := as_lone_id(text)) is not None:
        named |= col(StoredJob.sweep_id) == number
    query = select(StoredJob.sweep_id).where(named, IS_VISIBLE).correlate(None)
    if connection.scalar(query.limit(1)) is None:
        raise JobNotFoundError(f"there is no job {text}")
    return query


def as_lone_id(text: str) -> int | None:
    return _as_id(text) if text.isascii() and text.isdigit() else None


def ever_had_native_id(connection: sa.Connection, native_id: str) -> sa.ColumnElement[bool]:
    """Match the jobs of any cluster that have had a native id, or were in the array that has it."""
    matches = sa.or_(*_native_id_matches(connection, native_id))
    return col(StoredJob.id).in_(select(StoredAttempt.job_id).where(matches))


def named_by(connection: sa.Connection, text: str) -> sa.ColumnElement[bool]:
    """Match the jobs that a reference names, or raise `InputError` if the text is not one."""
    if match := _ID_OR_RANGE.fullmatch(text):
        low, high = _as_id(match[1]), _as_id(match[2] or match[1])
        if low > high:
            raise InputError(f"the range {text} runs backwards; write it as {high}-{low}")
        return col(StoredJob.id).between(low, high)
    if text == _LAST:
        return col(StoredJob.sweep_id) == _latest_sweep(connection)
    cluster, colon, native_id = text.partition(":")
    if not (colon and cluster and native_id and text.isprintable()):
        raise InputError(
            f"{text!r} is not a job; give the tracker's id, a range such as 41-60, {_LAST}, or "
            "CLUSTER:NATIVE_ID"
        )
    if cluster == _SWEEP and not _has_cluster(connection, cluster):
        return col(StoredJob.sweep_id).in_(sweeps_of(connection, native_id))
    return _with_native_id(connection, cluster, native_id)


def _has_cluster(connection: sa.Connection, name: str) -> bool:
    return any(name in counts.clusters(connection, ended=ended) for ended in (False, True))


def _as_id(digits: str) -> int:
    return min(int(digits[:30]), MAX_ID)


def _latest_sweep(connection: sa.Connection) -> int:
    """Return the id of this user's latest submission.

    Other people's jobs, and those that a source has added meanwhile, must not take its place.
    """
    own = select(StoredJob.sweep_id).where(
        StoredJob.source == "submit", StoredJob.owner == user_name(), IS_VISIBLE
    )
    if sweep_id := connection.scalar(own.order_by(col(StoredJob.id).desc()).limit(1)):
        return sweep_id
    raise JobNotFoundError(f"there is no {_LAST} job, because {user_name()} has submitted none")


def _with_native_id(
    connection: sa.Connection, cluster: str, native_id: str
) -> sa.ColumnElement[bool]:
    """Match the latest job that had a native id, or all the tasks of the array that has it."""
    query = (
        select(sa.func.max(StoredJob.id))
        .join(StoredAttempt)
        .where(StoredJob.cluster == cluster)
        .group_by(col(StoredAttempt.native_id))
        .correlate(None)
    )
    for match in _native_id_matches(connection, native_id):
        if connection.scalar(query.where(match).limit(1)):
            return col(StoredJob.id).in_(query.where(match))
    return sa.false()


def _native_id_matches(connection: sa.Connection, native_id: str) -> list[sa.ColumnElement[bool]]:
    """Return a condition for the id itself, and one for each way to write a task of that array."""
    number = native_id.partition("[]")[0]  # PBS writes an array as `7[]` or `7[].server`.
    starts = (f"{native_id}_", f"{native_id}.", f"{number}[")
    beginnings = (_native_id_starts_with(connection, start) for start in starts)
    return [col(StoredAttempt.native_id) == native_id, *beginnings]


def _native_id_starts_with(connection: sa.Connection, text: str) -> sa.ColumnElement[bool]:
    # SQLite uses the index only for a range, but in PostgreSQL a range depends on the locale.
    if is_sqlite(connection):
        return col(StoredAttempt.native_id).between(text, text + chr(sys.maxunicode))
    return col(StoredAttempt.native_id).startswith(text, autoescape=True)
