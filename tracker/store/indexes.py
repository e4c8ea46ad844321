"""The tables' partial indexes. Importing this module adds them to the models' metadata.

Only Alembic needs them, to compare the models with a database. They stand apart from the tables
because declaring one loads SQLAlchemy's PostgreSQL dialect, which would slow every command.
"""

import sqlalchemy as sa

from tracker.store.tables import Table

METADATA = Table.metadata


def _index(table: str, name: str, *columns: str, where: str) -> None:
    only, unique = sa.text(where), name.startswith("uq_")
    index = sa.Index(name, *columns, unique=unique, sqlite_where=only, postgresql_where=only)
    METADATA.tables[f"tracker_{table}"].append_constraint(index)


_index(
    "jobs", "uq_tracker_jobs_key", "key", "source", where="key IS NOT NULL AND array_index IS NULL"
)
_index("jobs", "uq_tracker_jobs_task_key", "key", "source", "array_index", where="key IS NOT NULL")
_index("jobs", "ix_tracker_jobs_staged", "stage", "group_name", where="stage IS NOT NULL")
_index("jobs", "ix_tracker_jobs_array", "array_id", "state", where="array_id IS NOT NULL")
_index("jobs", "ix_tracker_jobs_lost", "ended_at", where="reason = 'lost'")
_index(
    "jobs",
    "ix_tracker_jobs_live",
    *("cluster", "state", "id", "version", "attempt", "followed", "record_digest", "ended_at"),
    where="ended_at IS NULL",
)
_index(
    "jobs", "ix_tracker_jobs_ended", "cluster", "state", "ended_at", where="ended_at IS NOT NULL"
)
_index("jobs", "ix_tracker_jobs_deferred", "cluster", "not_before", where="not_before IS NOT NULL")
_index("attempts", "uq_tracker_attempts_open", "job_id", where="outcome IS NULL")
_index(
    "attempts",
    "ix_tracker_attempts_elsewhere",
    "job_id",
    where="outcome IS NULL AND (realm <> '' OR uid IS NOT NULL)",
)
_index("attempts", "ix_tracker_attempts_in_flight", "job_id", where="in_flight")
_index("attempts", "ix_tracker_attempts_in_review", "job_id", where="verdict IS NOT NULL")
_index("attempts", "ix_tracker_attempts_watched", "watch_until", where="watch_until IS NOT NULL")
_index("usage", "ix_tracker_usage_due", "cluster", "due_at", where="due_at IS NOT NULL")
_index("outbox", "ix_tracker_outbox_waiting", "target", "next_try_at", where="status = 'waiting'")
_index("outbox", "ix_tracker_outbox_in_order", "target", "id", where="status = 'waiting'")
_index("outbox", "ix_tracker_outbox_dead", "job_id", where="status = 'dead'")
