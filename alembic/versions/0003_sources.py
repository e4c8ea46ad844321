"""Where each source has got to, the jobs that one reports on, and what runs were given."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("tracker_clusters", sa.Column("cursor", sa.String()))
    op.add_column(
        "tracker_jobs",
        sa.Column("followed", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    for column in (
        sa.Column("project", sa.String()),
        sa.Column("cpus", sa.Integer()),
        sa.Column("gpus", sa.Integer()),
        sa.Column("gpu_ids", sa.String()),
    ):
        op.add_column("tracker_attempts", column)
    widen_the_attempts_view()


def widen_the_attempts_view() -> None:
    """PostgreSQL replaces it in place, which keeps users' grants and their views over it."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if is_sqlite:
        op.execute("DROP VIEW attempts")
    op.execute(f"""
        {"CREATE" if is_sqlite else "CREATE OR REPLACE"} VIEW attempts AS
        SELECT job_id, number AS attempt, native_id, runs, hosts, outcome, exit_code,
               coalesce(queued_at, submitted_at) AS submitted_at, started_at, ended_at,
               project, cpus, gpus
        FROM tracker_attempts
    """)
