"""Groups and hooks, arrays, retries, dependencies, and jobs that others submitted."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for column in (
        sa.Column("policy", sa.String()),
        sa.Column("stage", sa.String(32)),
        sa.Column("retries_used", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("array_id", ID),
        sa.Column("array_index", sa.Integer()),
        sa.Column("array_limit", sa.Integer()),
    ):
        op.add_column("tracker_jobs", column)
    op.add_column("tracker_attempts", sa.Column("uid", sa.String()))

    op.drop_index("uq_tracker_jobs_key", "tracker_jobs")
    for name, columns, where in (
        ("uq_tracker_jobs_key", "key source", "key IS NOT NULL AND array_index IS NULL"),
        ("uq_tracker_jobs_task_key", "key source array_index", "key IS NOT NULL"),
        ("ix_tracker_jobs_staged", "stage group_name", "stage IS NOT NULL"),
        ("ix_tracker_jobs_array", "array_id state", "array_id IS NOT NULL"),
        ("ix_tracker_jobs_lost", "ended_at", "reason = 'lost'"),
        ("ix_tracker_attempts_in_flight", "job_id", "in_flight"),
        ("ix_tracker_outbox_dead", "job_id", "status = 'dead'"),
    ):
        kind, prefix, table, _ = name.split("_", 3)
        only = sa.text(where)
        op.create_index(
            name,
            f"{prefix}_{table}",
            columns.split(),
            unique=kind == "uq",
            sqlite_where=only,
            postgresql_where=only,
        )

    op.create_table(
        "tracker_dependencies",
        *(
            sa.Column(
                name, ID, sa.ForeignKey("tracker_jobs.id", ondelete="CASCADE"), primary_key=True
            )
            for name in ("job_id", "on_job_id")
        ),
        sa.Column("needs_success", sa.Boolean(), nullable=False),
    )
    op.create_index("ix_tracker_dependencies_on_job_id", "tracker_dependencies", ["on_job_id"])
    widen_the_jobs_view()


def widen_the_jobs_view() -> None:
    """PostgreSQL replaces it in place, which keeps users' grants and their views over it."""
    if op.get_bind().dialect.name == "sqlite":
        op.execute("DROP VIEW jobs")
        create, length = "CREATE", "round((julianday({1}) - julianday({0})) * 86400, 3)"
    else:
        create = "CREATE OR REPLACE"
        length = "CAST(round(CAST(extract(epoch FROM {1} - {0}) AS numeric), 3) AS float8)"
    seconds = f"CASE WHEN {{1}} < {{0}} THEN 0.0 ELSE {length} END".format
    op.execute(f"""
        {create} VIEW jobs AS
        SELECT j.id, j.key, j.name, j.cluster, j.source, j.group_name, j.owner, j.state, j.reason,
               j.detail, j.wish, j.exit_code, a.native_id, j.attempt, j.labels, j.created_at,
               j.started_at, j.ended_at,
               {seconds("coalesce(a.queued_at, a.submitted_at)", "a.started_at")} AS queue_seconds,
               {seconds("j.started_at", "j.ended_at")} AS run_seconds,
               j.stage, j.array_id, j.array_index
        FROM tracker_jobs j
        LEFT JOIN tracker_attempts a ON a.job_id = j.id AND a.number = j.attempt
    """)
