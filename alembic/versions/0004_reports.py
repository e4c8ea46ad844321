"""Reports in the outbox, what reporters remember, and ends that wait for a second opinion."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("tracker_jobs", sa.Column("targets", sa.String()))
    op.add_column("tracker_attempts", sa.Column("verdict", sa.String()))
    op.add_column("tracker_outbox", sa.Column("report", sa.String()))
    op.add_column("tracker_outbox", sa.Column("failing_since", sa.DateTime(timezone=True)))
    for table, name, columns, where in (
        ("tracker_attempts", "in_review", ["job_id"], "verdict IS NOT NULL"),
        ("tracker_outbox", "in_order", ["target", "id"], "status = 'waiting'"),
    ):
        only = sa.text(where)
        op.create_index(
            f"ix_{table}_{name}", table, columns, sqlite_where=only, postgresql_where=only
        )
    job = sa.ForeignKey("tracker_jobs.id", ondelete="CASCADE")
    op.create_table(
        "tracker_memos",
        sa.Column("job_id", ID, job, primary_key=True),
        sa.Column("target", sa.String(), primary_key=True),
        sa.Column("text", sa.String(), nullable=False),
    )
