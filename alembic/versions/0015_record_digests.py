"""A job has the digest of the record that it agrees with, and a poll reads that from an index."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    digest = sa.Column("record_digest", sa.BigInteger(), nullable=False, server_default="0")
    op.add_column("tracker_jobs", digest)
    op.drop_index("ix_tracker_jobs_live", "tracker_jobs")
    live = sa.text("ended_at IS NULL")
    op.create_index(
        "ix_tracker_jobs_live",
        "tracker_jobs",
        ["cluster", "state", "id", "version", "attempt", "followed", "record_digest", "ended_at"],
        sqlite_where=live,
        postgresql_where=live,
    )
    elsewhere = sa.text("outcome IS NULL AND (realm <> '' OR uid IS NOT NULL)")
    op.create_index(
        "ix_tracker_attempts_elsewhere",
        "tracker_attempts",
        ["job_id"],
        sqlite_where=elsewhere,
        postgresql_where=elsewhere,
    )
