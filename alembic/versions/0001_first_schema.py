"""Jobs, attempts, history, the outbox, leases, clusters, and the four public views."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.String()
WORD = sa.String(32)
INTEGER = sa.Integer()
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    create_jobs()
    create_attempts()
    create_history()
    create_outbox()
    create_leases()
    create_clusters()
    create_views()


def create_jobs() -> None:
    op.create_table(
        "tracker_jobs",
        sa.Column("id", ID, primary_key=True),
        required("version", INTEGER),
        required("source", TEXT),
        sa.Column("key", TEXT),
        required("name", TEXT),
        required("cluster", TEXT),
        sa.Column("group_name", TEXT),
        required("owner", TEXT),
        required("labels", sa.JSON().with_variant(JSONB(), "postgresql")),
        required("spec", TEXT),
        required("fingerprint", TEXT),
        required("lane", TEXT),
        required("state", WORD),
        sa.Column("reason", WORD),
        sa.Column("detail", TEXT),
        sa.Column("exit_code", INTEGER),
        required("attempt", INTEGER),
        sa.Column("wish", WORD),
        sa.Column("wish_reason", WORD),
        sa.Column("wish_actor", TEXT),
        required("wish_sent", sa.Boolean()),
        required("deferrals", INTEGER),
        sa.Column("not_before", TIME),
        required("created_at", TIME),
        required("changed_at", TIME),
        sa.Column("started_at", TIME),
        sa.Column("ended_at", TIME),
        sa.CheckConstraint(
            "state IN ('pending', 'submitted', 'held', 'running', 'finished', 'failed', "
            "'cancelled')",
            name=op.f("ck_tracker_jobs_state"),
        ),
        sa.CheckConstraint(
            "(ended_at IS NOT NULL) = (state IN ('finished', 'failed', 'cancelled'))",
            name=op.f("ck_tracker_jobs_ended"),
        ),
        sqlite_autoincrement=True,
    )
    partial_index("uq_tracker_jobs_key", ["key", "source"], "key IS NOT NULL")
    partial_index("ix_tracker_jobs_live", ["cluster", "state", "id"], "ended_at IS NULL")
    partial_index("ix_tracker_jobs_deferred", ["cluster", "not_before"], "not_before IS NOT NULL")


def create_attempts() -> None:
    op.create_table(
        "tracker_attempts",
        job_id(primary_key=True),
        sa.Column("number", INTEGER, primary_key=True),
        required("token", TEXT),
        required("opened_at", TIME),
        required("realm", TEXT),
        sa.Column("native_id", TEXT),
        required("in_flight", sa.Boolean()),
        sa.Column("submitted_at", TIME),
        sa.Column("queued_at", TIME),
        sa.Column("time_limit_seconds", INTEGER),
        required("runs", INTEGER),
        sa.Column("hosts", TEXT),
        sa.Column("started_at", TIME),
        sa.Column("doubt_since", TIME),
        sa.Column("suspected", WORD),
        sa.Column("outcome", WORD),
        sa.Column("exit_code", INTEGER),
        sa.Column("ended_at", TIME),
        sa.Column("watch_until", TIME),
        sa.UniqueConstraint("token", name="uq_tracker_attempts_token"),
    )
    op.create_index("ix_tracker_attempts_native_id", "tracker_attempts", ["native_id"])
    partial_index("uq_tracker_attempts_open", ["job_id"], "outcome IS NULL")
    partial_index("ix_tracker_attempts_watched", ["watch_until"], "watch_until IS NOT NULL")


def create_history() -> None:
    op.create_table(
        "tracker_history",
        sa.Column("id", ID, primary_key=True),
        job_id(),
        required("attempt", INTEGER),
        required("event", TEXT),
        required("from_state", WORD),
        required("to_state", WORD),
        sa.Column("reason", WORD),
        sa.Column("detail", TEXT),
        required("actor", TEXT),
        required("occurred_at", TIME),
        required("recorded_at", TIME),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tracker_history_job_id", "tracker_history", ["job_id"])


def create_outbox() -> None:
    op.create_table(
        "tracker_outbox",
        sa.Column("id", ID, primary_key=True),
        job_id(),
        required("attempt", INTEGER),
        required("target", TEXT),
        required("kind", TEXT),
        required("status", WORD),
        required("tries", INTEGER),
        sa.Column("last_error", TEXT),
        required("created_at", TIME),
        sa.Column("next_try_at", TIME),
        sa.CheckConstraint(
            "status IN ('waiting', 'done', 'dead', 'superseded')",
            name=op.f("ck_tracker_outbox_status"),
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tracker_outbox_job_id", "tracker_outbox", ["job_id"])
    partial_index("ix_tracker_outbox_waiting", ["target", "next_try_at"], "status = 'waiting'")


def create_leases() -> None:
    op.create_table(
        "tracker_leases",
        sa.Column("name", TEXT, primary_key=True),
        required("holder", TEXT),
        required("role", TEXT),
        required("host", TEXT),
        required("namespace", TEXT),
        required("pid", INTEGER),
        required("birth", TEXT),
        required("taken_at", TIME),
        required("expires", sa.Double()),
    )


def create_clusters() -> None:
    op.create_table(
        "tracker_clusters",
        sa.Column("name", TEXT, primary_key=True),
        required("nudges", sa.BigInteger()),
        sa.Column("polled_at", TIME),
        sa.Column("reached_at", TIME),
        sa.Column("good_since", TIME),
        sa.Column("error", TEXT),
    )


def create_views() -> None:
    submitted_at = "coalesce(a.queued_at, a.submitted_at)"
    op.execute(f"""
        CREATE VIEW jobs AS
        SELECT j.id, j.key, j.name, j.cluster, j.source, j.group_name, j.owner, j.state, j.reason,
               j.detail, j.wish, j.exit_code, a.native_id, j.attempt, j.labels, j.created_at,
               j.started_at, j.ended_at,
               {seconds(submitted_at, "a.started_at")} AS queue_seconds,
               {seconds("j.started_at", "j.ended_at")} AS run_seconds
        FROM tracker_jobs j
        LEFT JOIN tracker_attempts a ON a.job_id = j.id AND a.number = j.attempt
    """)
    op.execute("""
        CREATE VIEW history AS
        SELECT id, job_id, event, from_state, to_state, reason, detail, actor, occurred_at,
               recorded_at
        FROM tracker_history
    """)
    op.execute(f"""
        CREATE VIEW attempts AS
        SELECT a.job_id, a.number AS attempt, a.native_id, a.runs, a.hosts, a.outcome, a.exit_code,
               {submitted_at} AS submitted_at, a.started_at, a.ended_at
        FROM tracker_attempts a
    """)
    op.execute("""
        CREATE VIEW effects AS
        SELECT id, job_id, target, kind, status, tries, last_error, next_try_at
        FROM tracker_outbox
    """)


def seconds(start: str, end: str) -> str:
    if op.get_bind().dialect.name == "sqlite":
        length = f"round((julianday({end}) - julianday({start})) * 86400, 3)"
    else:
        length = f"CAST(round(CAST(extract(epoch FROM {end} - {start}) AS numeric), 3) AS float8)"
    return f"CASE WHEN {end} < {start} THEN 0.0 ELSE {length} END"


def required(name: str, type_: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    return sa.Column(name, type_, nullable=False)


def job_id(*, primary_key: bool = False) -> sa.Column[int]:
    reference = sa.ForeignKey("tracker_jobs.id", ondelete="CASCADE")
    return sa.Column("job_id", ID, reference, nullable=False, primary_key=primary_key)


def partial_index(name: str, columns: list[str], where: str) -> None:
    """The name says the rest: `uq` for unique, then the table."""
    kind, prefix, table, _ = name.split("_", 3)
    only = sa.text(where)
    op.create_index(
        name,
        f"{prefix}_{table}",
        columns,
        unique=kind == "uq",
        sqlite_where=only,
        postgresql_where=only,
    )
