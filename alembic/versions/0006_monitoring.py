"""How long the last poll took, and an index by which ended jobs are counted."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("tracker_clusters", sa.Column("poll_seconds", sa.Double()))
    only = sa.text("ended_at IS NOT NULL")
    op.create_index(
        "ix_tracker_jobs_ended",
        "tracker_jobs",
        ["cluster", "state", "ended_at"],
        sqlite_where=only,
        postgresql_where=only,
    )
