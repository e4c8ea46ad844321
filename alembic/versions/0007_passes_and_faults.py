"""How each worker's passes are going, and why a worker had to skip a job."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    for name in ("passed_at", "due_at", "failing_since"):
        op.add_column("tracker_clusters", sa.Column(name, time))
    op.add_column("tracker_clusters", sa.Column("pass_error", sa.String()))
    op.create_table(
        "tracker_faults",
        sa.Column("job_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("step", sa.String(32), nullable=False),
        sa.Column("since", time, nullable=False),
        sa.Column("error", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_tracker_faults"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["tracker_jobs.id"], name="fk_tracker_faults_job_id", ondelete="CASCADE"
        ),
    )
