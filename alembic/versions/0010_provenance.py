"""Where each attempt came from, the specs of earlier attempts, and the memory that a run got."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    id_type = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("tracker_jobs", sa.Column("provenance_id", sa.String()))
    op.add_column("tracker_attempts", sa.Column("memory_mb", sa.Integer()))
    op.create_table(
        "tracker_provenance",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("host", sa.String(), nullable=False),
        sa.Column("command_line", sa.String()),
        sa.Column("script", sa.String()),
        sa.Column("script_sha256", sa.String()),
        sa.Column("git_commit", sa.String()),
        sa.Column("git_dirty", sa.Boolean()),
        sa.Column("git_error", sa.String()),
    )
    op.create_table(
        "tracker_earlier_specs",
        sa.Column(
            "job_id",
            id_type,
            sa.ForeignKey("tracker_jobs.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("first_attempt", sa.Integer(), nullable=False),
        sa.Column("last_attempt", sa.Integer(), nullable=False),
        sa.Column("spec", sa.String(), nullable=False),
        sa.Column("provenance_id", sa.String()),
    )
    op.execute("""
        CREATE VIEW provenance AS
        SELECT a.job_id, a.number AS attempt, p.script, p.script_sha256, p.command_line, p.host,
               p.git_commit, p.git_dirty, p.git_error
        FROM tracker_attempts a
        JOIN tracker_jobs j ON j.id = a.job_id
        LEFT JOIN tracker_earlier_specs e
               ON e.job_id = a.job_id AND a.number BETWEEN e.first_attempt AND e.last_attempt
        LEFT JOIN tracker_provenance p
               ON p.id = CASE WHEN e.job_id IS NULL THEN j.provenance_id ELSE e.provenance_id END
    """)
